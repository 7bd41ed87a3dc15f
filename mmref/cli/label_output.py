"""Where `mmref predict --labels` writes, and in which format."""

import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mmref.cli.outputs import has_file_suffix
from mmref.cli.photo_sources import PhotoSources
from mmref.datasets.writers.coco import write_coco
from mmref.datasets.writers.labelled import Labelled, LabelSet, categories_of
from mmref.datasets.writers.table import check_table_name, write_table
from mmref.datasets.writers.yolo import write_yolo
from mmref.utils.errors import MMRefError
from mmref.utils.files import staged
from mmref.utils.media import is_video

_WRITERS = {"coco": write_coco, "table": write_table, "yolo": write_yolo}
_FORMATS = {".json": "coco", ".csv": "table", ".tsv": "table", ".jsonl": "table"}
_NAMES_IN_A_FOLDER = {"coco": "labels.json", "table": "labels.csv", "yolo": "."}


class LabelOutput:
    """Making this checks all that can be known without a model."""

    def __init__(self, name: str, asked: str | None, masks: bool, sources: PhotoSources) -> None:
        self.path, self.format = _path_and_format(name, asked)
        self.has_masks, self.root = masks, Path(sources.root)
        self._check_is_free()
        if sources.out and sources.out.resolve().is_relative_to(self.path.resolve()):
            raise MMRefError(f"The labels need {self.path} to themselves. Put --out elsewhere.")
        if video := next(filter(is_video, sources.files), None):
            raise MMRefError(
                f"Labels are for photos, and {video} is a video. Save its frames in a folder and "
                "label that, or take each frame's answers from --json."
            )
        sources.drop_repeats()
        if self.format == "table":
            for file in sources.files:
                check_table_name(file)
        needed = ["yaml", "cv2"] if masks else ["yaml"]  # An export runs without them.
        if self.format == "yolo" and not all(map(importlib.util.find_spec, needed)):
            raise MMRefError("YOLO labels need: pip install pyyaml opencv-python-headless")

    def _check_is_free(self) -> None:
        path = self.path
        if self.format == "yolo":
            is_empty = path.is_dir() and not any(path.iterdir())
        else:
            is_empty = path.is_file() and not path.stat().st_size
        if path.exists() and not is_empty:
            raise MMRefError(
                f"{path} already exists, and labels never replace anything: it may hold your "
                "corrections or other files. Choose another name, or remove it first."
            )

    def write(self, photos: Iterable[Labelled | None], texts: Sequence[str]) -> int:
        """Gives how many were None, which are left out. A run that stops keeps what it has done."""
        written = left_out = 0
        stop: BaseException | None = None
        last = None

        def readable() -> Iterator[Labelled]:
            nonlocal written, left_out, stop, last
            try:
                for photo in photos:
                    if photo is None:
                        left_out += 1
                    else:
                        written, last = written + 1, photo.file
                        yield photo
            except (KeyboardInterrupt, Exception) as error:
                stop = error

        folder = self.path.resolve().parent
        labels = LabelSet(readable(), categories_of(texts), self.has_masks, folder, self.root)
        with staged(self.path) as draft:
            _WRITERS[self.format](draft, labels)
            if not written:
                raise stop or MMRefError("No photo could be read, so no labels are written.")
            self._check_is_free()  # The run may have taken hours.
        summary = f"Wrote the labels of {written:,} photo{'s' * (written != 1)} to {self.path}"
        print(summary + (f", and left out {left_out:,}" if left_out else ""), file=sys.stderr)
        if stop:
            print(f"The run stopped early: no photo after {last} is labelled.", file=sys.stderr)
            raise stop
        return left_out


def _path_and_format(name: str, asked: str | None) -> tuple[Path, str]:
    path = Path(name)
    if path.is_dir() or name.endswith(("/", os.sep)) or not has_file_suffix(path):
        return path / _NAMES_IN_A_FOLDER[asked or "yolo"], asked or "yolo"
    named = _FORMATS.get(path.suffix.lower())
    if named is None or asked not in (None, named):
        raise MMRefError(
            f"--labels {name} does not suit {f'--format {asked}' if asked else 'any format'}. Name "
            "a .json file for coco, a .csv, .tsv or .jsonl file for a table, or a folder for yolo."
        )
    return path, named
