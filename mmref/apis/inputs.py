"""Going through what a user gives as several photos."""

import os
from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import Any

import numpy as np

from mmref.utils.live import is_live, live_frames
from mmref.utils.media import frames_of, in_frame_order, is_video, photos_in
from mmref.utils.photos import MAX_PIXELS, read_photo


def numbered_photos(photos: Any) -> Iterator[tuple[int, Any]]:
    """Each photo of an iterable, a folder, a video, a camera or a stream, with its number.

    A live source skips numbers. One photo stands for a list of one.
    """
    is_name = isinstance(photos, str | os.PathLike)
    if is_live(photos) or (is_name and is_video(Path(photos))):
        frames = live_frames(photos) if is_live(photos) else frames_of(Path(photos))
        return ((frame.number, frame.pixels) for frame in frames)
    if is_name and Path(photos).is_dir():
        return enumerate(in_frame_order(photos_in(Path(photos))))
    is_one_array = isinstance(photos, np.ndarray) and photos.ndim in (0, 2, 3)
    is_one = is_one_array or isinstance(photos, str | bytes) or not isinstance(photos, Iterable)
    return enumerate([photos] if is_one else photos)


def read_pixels(photo: Any) -> np.ndarray:
    """`read_photo` as an array. An RGB array is not copied, which would cost more than tracking."""
    is_usual = isinstance(photo, np.ndarray) and 0 < photo.size <= 3 * MAX_PIXELS
    is_rgb = is_usual and photo.dtype == np.uint8 and photo.shape[2:] == (3,)
    return np.ascontiguousarray(photo if is_rgb else read_photo(photo))


def are_at_hand(photos: Any) -> bool:
    """Whether several can be taken at once. Any other source may be a camera, which would lag."""
    return isinstance(photos, Sized) and not is_live(photos)


def batches(items: Iterable, size: int) -> Iterator[list]:
    """Lists of up to `size` items, taken as needed. A failure comes after the items before it."""
    batch: list = []
    try:
        for item in items:
            batch.append(item)
            if len(batch) == size:
                yield batch
                batch = []
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
