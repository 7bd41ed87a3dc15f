"""Word vectors from a GloVe text file: on each line a word, then its numbers."""

from collections.abc import Mapping
from pathlib import Path

import torch
from mmengine.logging import print_log
from torch import Tensor

from mmref.utils.errors import MMRefError


def read_glove(path: str, wanted: Mapping[str, int]) -> dict[str, list[float]]:
    """Vectors of the `wanted` words. In a cased file, the lower-case spelling is preferred."""
    vectors: dict[str, list[float]] = {}
    width = 0
    with Path(path).open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            head = line.split(None, 1)
            if not head or (width and head[0].casefold() not in wanted):
                continue
            word, *fields = line.split()
            if not width and len(fields) == 1 and word.isdecimal():
                continue  # The "count width" header of word2vec and fastText files.
            width = width or len(fields)
            if len(fields) > width and not _is_number(fields[0]):
                continue  # The Common Crawl file has a few entries with spaces in them.
            if not fields or len(fields) != width or not all(map(_is_number, fields)):
                raise MMRefError(
                    f"{path}, line {number}: expected a word and its {width or 'vector of'} "
                    "numbers, with decimal points and separated by spaces."
                )
            key = word.casefold()
            if key in wanted and (key == word or key not in vectors):
                vectors[key] = [float(field) for field in fields]
    return vectors


def _is_number(field: str) -> bool:
    try:
        return abs(float(field)) < float("inf")
    except ValueError:
        return False


def copy_glove_vectors(path: str, ids: Mapping[str, int], embedding: Tensor) -> None:
    """Overwrite the first columns of the rows of `embedding` whose words are in the file."""
    try:
        vectors = read_glove(path, ids)
    except OSError as error:
        raise MMRefError(
            f"Cannot read the GloVe file {path}: {error.strerror}. Put it there, or set the text "
            "encoder's `pretrained` to its path, or to None for random word vectors."
        ) from error
    if not vectors:
        raise MMRefError(f"{path} has a vector for none of the training words. Is it a GloVe file?")
    found = torch.tensor(list(vectors.values()))
    if found.shape[1] > embedding.shape[1]:
        raise MMRefError(
            f"{path} has {found.shape[1]} numbers a word, and the embedding only "
            f"{embedding.shape[1]}. Raise the text encoder's `embedding_channels`."
        )
    embedding *= found.std(correction=0)  # What is left random should not drown out the rest.
    embedding[[ids[word] for word in vectors], : found.shape[1]] = found.to(embedding)
    print_log(f"{len(vectors):,} of {len(ids):,} words start from {path}.", logger="current")
