"""The photos of a folder and the frames of a video."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmref.utils.errors import MMRefError
from mmref.utils.opencv import import_opencv
from mmref.utils.photo_formats import looks_like_photo
from mmref.utils.video_containers import is_cut_short

VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ogv", ".webm", ".wmv"}
_READS_PAST_A_FAILURE = 1000


class VideoFrame(NamedTuple):
    number: int
    seconds: float  # When it is shown.
    pixels: np.ndarray  # RGB, turned as a player shows it.


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()


def photos_in(folder: Path, leave_out: Callable[[Path], None] = lambda path: None) -> list[Path]:
    """In order of name, subfolders included. Other files and hidden entries go to `leave_out`."""
    photos: list[Path] = []
    seen = set()

    def unlisted(error: OSError) -> None:
        photos.append(Path(error.filename))  # Reading it then reports the cause.

    for parent, folders, files in os.walk(folder, onerror=unlisted, followlinks=True):
        if (real := Path(parent).resolve()) in seen:  # Links may form a loop.
            folders.clear()
            continue
        seen.add(real)
        for name in sorted(files):
            path = Path(parent, name)
            (photos.append if name[0] != "." and looks_like_photo(path) else leave_out)(path)
        for name in sorted(folders):
            if name[0] == ".":
                leave_out(Path(parent, name))
        folders[:] = sorted(name for name in folders if name[0] != ".")
    if not photos:
        raise MMRefError(f"There are no photos in {folder}.")
    return photos


def in_frame_order(photos: Iterable[Path]) -> list[Path]:
    """Folder by folder, with 9.jpg before 10.jpg."""

    def key(path: Path) -> tuple:
        return path.parent, re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)

    return sorted(photos, key=key)


@contextmanager
def capturing(video: Path | int) -> Iterator[tuple[Any, Any]]:
    """OpenCV, and its reader of a file, or of the camera with that number."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # Our own message names the fault.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")
    try:
        cv2 = import_opencv()
    except ImportError as error:
        raise MMRefError("Videos need OpenCV: pip install opencv-python-headless") from error
    source = [video] if isinstance(video, int) else [str(video.resolve()), cv2.CAP_FFMPEG]
    capture = cv2.VideoCapture(*source)
    try:
        yield cv2, capture
    finally:
        capture.release()


def estimate_frames(video: Path) -> int:
    """What the header suggests, or 0. It serves for a progress bar only."""
    with capturing(video) as (cv2, capture):
        return max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))


def frames_of(video: Path) -> Iterator[VideoFrame]:
    """Damage raises after the frames before it."""
    with capturing(video) as (cv2, capture):
        count = 0
        while (frame := capture.read()[1]) is not None:
            seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield VideoFrame(count, seconds, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
            count += 1
        # OpenCV reports a damaged frame just as it does the end.
        goes_on = any(capture.grab() for _ in range(_READS_PAST_A_FAILURE))
    if not count:
        raise MMRefError(f"Cannot read a frame from {video}: it is damaged, or not a video.")
    if goes_on or is_cut_short(video):
        raise MMRefError(
            f"The video {video} is {'damaged' if goes_on else 'cut short'} after {count:,} frames. "
            "Copy it again, or re-encode it."
        )
