"""The photos of a folder and the frames of a video, read one at a time."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mmref.core.errors import MMRefError
from mmref.core.photos import PHOTO_SUFFIXES

VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ogv", ".webm", ".wmv"}


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()


def photos_in(folder: Path, skipping: Path | None = None) -> Iterator[Path]:
    """In order of name, subfolders included. Hidden entries and the folder `skipping` are not."""
    found = False
    for parent, folders, files in os.walk(folder):
        folders[:] = [
            name
            for name in sorted(folders)
            if name[0] != "." and Path(parent, name).resolve() != (skipping and skipping.resolve())
        ]
        for name in sorted(files):
            if name[0] != "." and Path(name).suffix.lower() in PHOTO_SUFFIXES:
                found = True
                yield Path(parent, name)
    if not found:
        raise MMRefError(f"There are no photos in {folder}.")


def frames_of(video: Path) -> Iterator[np.ndarray]:
    """RGB frames, turned as a player shows them."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # Our own message names the fault.
    try:
        import cv2
    except ImportError as error:
        raise MMRefError("Videos need OpenCV: pip install opencv-python-headless") from error
    capture = cv2.VideoCapture(str(video.resolve()), cv2.CAP_FFMPEG)
    try:
        is_read, frame = capture.read()
        if not is_read:
            raise MMRefError(f"Cannot read a frame from {video}: it is damaged, or not a video.")
        while is_read:
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
            is_read, frame = capture.read()
    finally:
        capture.release()
