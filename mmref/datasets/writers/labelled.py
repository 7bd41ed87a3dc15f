"""What a writer is given."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from mmref.structures.answers import Answer, Found
from mmref.utils.words import split_words

_LEAST_TO_LABEL = 0.3


class Labelled(NamedTuple):
    """A photo, its width and height as a viewer shows it, and an answer for each text."""

    file: Path
    size: tuple[int, int]
    answers: Sequence[Answer]


@dataclass(frozen=True)
class LabelSet:
    """Labels on their way to a file.

    Attributes:
        photos: It can be gone through once.
        categories: Each one's name, with the place of its answer among a photo's.
        folder: Where the labels will lie, with no link in its path.
        root: A folder that holds all the photos.
    """

    photos: Iterable[Labelled]
    categories: dict[str, int]
    has_masks: bool
    folder: Path
    root: Path

    def objects(self, photo: Labelled) -> Iterator[tuple[int, Found]]:
        """Each object with its category, which counts from 0."""
        for category, place in enumerate(self.categories.values()):
            for found in photo.answers[place].objects:
                yield category, found

    def path_to(self, photo: Labelled) -> str:
        """From the labels' folder. Links are kept, unless a `..` makes them matter."""
        file = photo.file.resolve() if ".." in photo.file.parts else photo.file
        return Path(os.path.relpath(file, self.folder)).as_posix()


def categories_of(texts: Sequence[str]) -> dict[str, int]:
    """Texts with the same words get the same answer, so they are one category: the first."""
    places: dict[tuple[str, ...], int] = {}
    for place, text in enumerate(texts):
        places.setdefault(tuple(split_words(text)), place)
    return {" ".join(texts[place].split()): place for place in places.values()}


def if_there(answer: Answer) -> Answer:
    """A model of single targets has a guess in every photo, and rivals share its confidence."""
    is_there = sum(found.score for found in answer.objects) >= _LEAST_TO_LABEL
    return answer if is_there else replace(answer, box=None, objects=())


def doubt_about(answer: Answer) -> float:
    """The largest chance that one of its objects is wrong, or that a guess it left out is right."""
    meant = {found.box for found in answer.objects}
    left_out = [score for box, score in answer.others if box not in meant]
    chances = [1 - found.score for found in answer.objects] or [answer.score]
    return round(min(max(0.0, *chances, *left_out), 1.0), 2)
