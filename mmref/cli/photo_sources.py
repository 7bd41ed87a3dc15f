"""What `mmref predict` reads, and where it draws each answer."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from mmref.cli.outputs import has_file_suffix
from mmref.utils.errors import MMRefError
from mmref.utils.files import protect_inputs
from mmref.utils.media import estimate_frames, frames_of, is_video, photos_in
from mmref.utils.photos import PhotoLike, read_photo
from mmref.visualization.drawing import check_picture_name, is_drawn_by_us

_READ_AHEAD = 4


class Item(NamedTuple):
    heading: dict  # Which photo or frame this is. Empty when there is only one.
    file: Path
    picture: Path | None  # Where its answers are drawn.


class PhotoSources:
    """Photos, folders and videos. Making this checks them and `out`, so it needs no model."""

    def __init__(self, paths: Sequence[Path], out: str | None, others: Sequence[Path]) -> None:
        """`others` are further inputs, which no picture may replace either."""
        self.paths, self.out = paths, Path(out) if out else None
        self.is_one_photo = len(paths) == 1 and not (paths[0].is_dir() or is_video(paths[0]))
        protect_inputs([self.out], [*paths, *others])
        self.is_out_folder = self._check_out(out) if out else False
        self.files = self._list_files()
        protect_inputs(self._pictures(), [*self.files, *others])
        self._only = read_photo(paths[0]) if self.is_one_photo else None

    def _check_out(self, name: str) -> bool:
        """Whether it names a folder."""
        out = Path(name)
        is_folder = out.is_dir() or name.endswith(("/", os.sep))
        if self.is_one_photo and not is_folder:
            check_picture_name(out)
            return False
        if not out.is_dir() and (out.exists() or (not is_folder and has_file_suffix(out))):
            raise MMRefError(
                f"--out {name} names a file, but here it takes a folder for the pictures, such as "
                "answers/. It writes no video; for labels, use --labels FILE."
            )
        return True

    def _list_files(self) -> list[Path]:
        files: list[Path] = []
        left_out: list[Path] = []
        for path in self.paths:
            if path.is_dir():
                files += (x for x in photos_in(path, left_out.append) if not self._is_output(x))
            else:
                files.append(path)
        if not files:
            raise MMRefError(f"There are no photos in {self.paths[0]}, only pictures of answers.")
        if left_out:
            shown = ", ".join(map(str, left_out[:3])) + (", ..." if left_out[3:] else "")
            note = f"Left out {len(left_out):,} that are hidden or not photos: {shown}"
            print(f"mmref: note: {note}", file=sys.stderr)
        return files

    def drop_repeats(self) -> None:
        """Keep the first name of a photo that is given twice, or is linked to."""
        firsts: dict[str, Path] = {}
        for file in self.files:
            firsts.setdefault(os.path.realpath(file), file)
        self.files = list(firsts.values())

    def _is_output(self, path: Path) -> bool:
        """An earlier run's picture. A user's own photo in the same folder is still an input."""
        is_inside = self.out and path.resolve().is_relative_to(self.out.resolve())
        return bool(is_inside) and is_drawn_by_us(path)

    @cached_property
    def root(self) -> str:
        """The deepest folder that holds all the inputs. Pictures keep their places under it."""
        if len(self.paths) == 1 and not self.is_one_photo:
            return str(self.paths[0])
        return os.path.commonpath([Path(x).parent for x in map(os.path.abspath, self.paths)])

    def _picture(self, file: Path, frame: int | None = None) -> Path | None:
        if not (self.out and self.is_out_folder):
            return self.out
        name = os.path.relpath(file, self.root)
        return self.out / (f"{name}.jpg" if frame is None else f"{name}/{frame:06}.jpg")

    def _pictures(self) -> Iterator[Path | None]:
        for file in self.files:
            if is_video(file) and (first := self._picture(file, 0)):
                yield from first.parent.glob("[0-9]" * 6 + "*.jpg")
            else:
                yield self._picture(file)

    def estimate_count(self) -> int:
        return sum(estimate_frames(file) if is_video(file) else 1 for file in self.files)

    def read(self, prepare: Callable[[Image.Image], Any]) -> Iterator[tuple[Item, Any]]:
        """Each photo as `prepare` leaves it. Threads work on the next few in the meantime.

        One damaged file does not cost the rest: its error takes the photo's place.
        """

        def work(item: Item, source: PhotoLike | MMRefError) -> tuple[Item, Any]:
            if isinstance(source, MMRefError):
                return item, source
            try:
                return item, prepare(read_photo(source))
            except MMRefError as error:
                return item, MMRefError(str(error))  # Without its frames, which hold pixels.

        with ThreadPoolExecutor(_READ_AHEAD) as readers:
            ahead: deque[Future] = deque()
            for item, source in self._sources():
                ahead.append(readers.submit(work, item, source))
                if len(ahead) > _READ_AHEAD:
                    yield ahead.popleft().result()
            yield from (future.result() for future in ahead)

    def _sources(self) -> Iterator[tuple[Item, PhotoLike | MMRefError]]:
        for file in self.files:
            if self._only is not None:
                yield Item({}, file, self._picture(file)), self._only
            elif is_video(file):
                yield from self._frames(file)
            else:
                yield Item({"image": str(file)}, file, self._picture(file)), file

    def _frames(self, video: Path) -> Iterator[tuple[Item, PhotoLike | MMRefError]]:
        heading, count = {"video": str(video)} if len(self.paths) > 1 else {}, 0
        try:
            for frame in frames_of(video):
                yield Item(heading | {"frame": count}, video, self._picture(video, count)), frame
                count += 1
        except MMRefError as error:
            yield Item(heading | {"frame": count}, video, None), error
