import os
import struct

import cv2
import numpy as np
import pytest

from mmref import MMRefError
from mmref.utils.media import frames_of

CONTAINERS = [("avi", "MJPG"), ("mkv", "MJPG"), ("mp4", "mp4v"), ("wmv", "WMV2")]


def write_video(path, codec, count=40):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), 10, (64, 48))
    for frame in np.random.default_rng(0).integers(256, size=(count, 48, 64, 3), dtype=np.uint8):
        video.write(frame)
    video.release()
    return path


def frames_before(path, cause):
    frames = []
    with pytest.raises(MMRefError, match=cause):
        for frame in frames_of(path):
            frames.append(frame)
    return len(frames)


@pytest.mark.parametrize(("suffix", "codec"), CONTAINERS)
def test_a_video_that_is_cut_short_gives_its_frames_and_then_an_error(tmp_path, suffix, codec):
    path = write_video(tmp_path / f"clip.{suffix}", codec)
    whole = path.read_bytes()
    for trailer in (b"", b"a note that a phone appends"):
        path.write_bytes(whole + trailer)
        assert len(list(frames_of(path))) == 40
    os.truncate(path, len(whole) // 2)
    if suffix == "mp4":  # Its index is at the end, so no frame of half a file can be found.
        assert frames_before(path, "damaged") == 0
    else:
        assert 5 <= frames_before(path, "cut short") <= 21


def test_a_header_that_suggests_more_frames_is_no_fault(tmp_path):
    """As when the sound goes on after the last frame."""
    path = write_video(tmp_path / "clip.mkv", "MJPG")
    path.write_bytes(path.read_bytes().replace(struct.pack(">d", 4000), struct.pack(">d", 9000)))
    assert cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT) == 90
    assert len(list(frames_of(path))) == 40


def test_a_damaged_frame_is_not_taken_for_the_end(tmp_path):
    path = write_video(tmp_path / "clip.avi", "MJPG")
    start = b"\xff\xd8\xff"
    parts = path.read_bytes().split(start)
    parts[11] = bytes(len(parts[11]) - 12) + parts[11][-12:]
    path.write_bytes(start.join(parts))
    assert frames_before(path, "damaged after 10 frames") == 10
