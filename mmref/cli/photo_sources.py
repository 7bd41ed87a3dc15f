"""What `mmref predict` reads, and where it draws each answer."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mmref.cli.outputs import has_file_suffix
from mmref.utils.errors import MMRefError
from mmref.utils.files import protect_inputs
from mmref.utils.live import live_frames
from mmref.utils.media import (
    VideoFrame,
    estimate_frames,
    frames_of,
    in_frame_order,
    is_video,
    photos_in,
)
from mmref.utils.photos import PhotoLike, read_photo
from mmref.visualization.drawing import check_picture_name, is_drawn_by_us

_READ_AHEAD = 4


class Item(NamedTuple):
    heading: dict  # Which photo or frame this is. Empty when there is only one.
    file: Path
    picture: Path | None  # Where its answers are drawn.
    seconds: float | None = None  # A frame's time in its video.

    @property
    def clip(self) -> Path:
        """What it is a frame of: a video, or a folder."""
        return self.file if "frame" in self.heading else self.file.parent


def _frame_item(frame: VideoFrame, video: Path, folder: Path | None, heading: dict) -> Item:
    picture = folder and folder / f"{frame.number:06}.jpg"
    return Item(heading | {"frame": frame.number}, video, picture, frame.seconds)


def _is_folder(name: str) -> bool:
    return Path(name).is_dir() or name.endswith(("/", os.sep))


def _video_or_folder(name: str | None) -> tuple[Path | None, Path | None]:
    """Which of the two `--out` names, for many photos."""
    if not name:
        return None, None
    out = Path(name)
    if out.suffix.lower() == ".mp4" and not _is_folder(name):
        return out, None
    if not out.is_dir() and (out.exists() or (not _is_folder(name) and has_file_suffix(out))):
        raise _needs_folder(name)
    return None, out


def _needs_folder(name: object) -> MMRefError:
    return MMRefError(
        f"--out {name} names a file, but here it takes a folder for the pictures, such as "
        "answers/. An .mp4 is for one video, camera or stream, or for frames with --track; for "
        "labels, use --labels FILE."
    )


class LiveSource:
    """A camera or a stream. Nothing is read ahead, so each answer is about the newest frame."""

    def __init__(self, name: str, out: str | None, others: Sequence[Path]) -> None:
        self._name = name
        self.video, self._folder = _video_or_folder(out)
        protect_inputs([out], others)

    def estimate_count(self) -> int:
        return 0

    def read(self, prepare: Callable[[PhotoLike], Any]) -> Generator[tuple[Item, Any], None, None]:
        for frame in live_frames(self._name):
            yield _frame_item(frame, Path(), self._folder, {}), prepare(frame.pixels)


class PhotoSources:
    """Photos, folders and videos. Making this checks them and `out`, so it needs no model."""

    def __init__(
        self, paths: Sequence[Path], out: str | None, others: Sequence[Path], as_frames: bool
    ) -> None:
        """`others` are further inputs, which no picture may replace either."""
        self.paths, self.out = paths, Path(out) if out else None
        self.is_one_photo = len(paths) == 1 and not (paths[0].is_dir() or is_video(paths[0]))
        protect_inputs([self.out], [*paths, *others])
        self.video = self._folder = None
        if out and self.is_one_photo and not _is_folder(out):
            check_picture_name(Path(out))
        else:
            self.video, self._folder = _video_or_folder(out)
        if self.video and not (as_frames or (len(paths) == 1 and is_video(paths[0]))):
            raise _needs_folder(out)
        self.files = in_frame_order(self._list_files()) if as_frames else self._list_files()
        protect_inputs([self.video, *self._pictures()], [*self.files, *others])
        self._only = read_photo(paths[0]) if self.is_one_photo else None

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

    def _place(self, file: Path) -> Path | None:
        """A video's folder of pictures, or a photo's picture without its suffix."""
        return self._folder and self._folder / os.path.relpath(file, self.root)

    def _picture(self, file: Path) -> Path | None:
        place = self._place(file)
        return Path(f"{place}.jpg") if place else None if self.video else self.out

    def _pictures(self) -> Iterator[Path | None]:
        for file in self.files:
            if is_video(file) and (folder := self._place(file)):
                yield from folder.glob("[0-9]" * 6 + "*.jpg")
            else:
                yield self._picture(file)

    def estimate_count(self) -> int:
        return sum(estimate_frames(file) if is_video(file) else 1 for file in self.files)

    def read(self, prepare: Callable[[PhotoLike], Any]) -> Generator[tuple[Item, Any], None, None]:
        """Each photo as `prepare` leaves it. Threads work on the next few in the meantime.

        One damaged file does not cost the rest: its error takes the photo's place.
        """

        def work(item: Item, source: PhotoLike | MMRefError) -> tuple[Item, Any]:
            if isinstance(source, MMRefError):
                return item, source
            try:
                return item, prepare(source)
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
                yield _frame_item(frame, video, self._place(video), heading), frame.pixels
                count += 1
        except MMRefError as error:
            yield Item(heading | {"frame": count}, video, None), error
