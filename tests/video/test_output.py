import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from mmref.structures.geometry import box_iou
from mmref.visualization.drawing import ANSWER
from tests.video.clips import ColourFinder, crossing, painted

BOXES = crossing(24)
TIMES = [40 * n + 200 * (n > 10) for n in range(24)]  # In ms, with a pause.


@pytest.fixture
def predict(run, tmp_path, monkeypatch):
    """The folder has clip.mkv, whose sides are odd and whose rate varies."""
    monkeypatch.setattr("mmref.apis.loading.load", lambda *_, **__: ColourFinder())
    monkeypatch.chdir(tmp_path)
    with av.open("clip.mkv", "w") as video:
        stream = video.add_stream("ffv1", 25, width=191, height=127, pix_fmt="bgr0")
        for pair, time in zip(BOXES, TIMES, strict=True):
            frame = av.VideoFrame.from_ndarray(painted(pair)[:127, :191].copy())
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return lambda *arguments: run("predict", *arguments)


def test_the_video_is_h264_with_the_boxes_colours_and_times_of_its_source(predict):
    outcome = predict("clip.mkv", "left red", "--track", "--json", "--out", "out/a.mp4")
    lines = list(map(json.loads, outcome.out.splitlines()))
    assert (outcome.status, [line["frame"] for line in lines]) == (0, list(range(24)))
    assert box_iou(lines[-1]["answers"][0]["box"], BOXES[-1][0]) > 0.7
    with av.open("out/a.mp4") as video:
        frames = list(video.decode(video=0))
        assert (video.streams.video[0].name, frames[0].format.name) == ("h264", "yuv420p")
    assert [1000 * frame.time for frame in frames] == pytest.approx(TIMES, abs=1)
    written = Path("out/a.mp4").read_bytes()
    assert written.index(b"moov") < written.index(b"mdat")  # It plays while it downloads.
    last = frames[-1].to_ndarray(format="rgb24").astype(int)
    is_marked = np.abs(last - ANSWER).max(2) < 30
    assert is_marked[:, 120:].sum() > 100 and not is_marked[:, :100].any()
    assert last[62, 22] == pytest.approx((255, 0, 0), abs=6)


def test_each_folder_of_frames_and_each_video_is_tracked_afresh(predict):
    for name, boxes in ("a", BOXES), ("b", BOXES[::-1]):
        Path("frames", name).mkdir(parents=True)
        for number, pair in enumerate(boxes):
            Image.fromarray(painted(pair)).save(f"frames/{name}/{number}.png")
    outcome = predict("frames", "clip.mkv", "left red", "--track", "--json", "--out", "out.mp4")
    boxes = [json.loads(line)["answers"][0]["box"] for line in outcome.out.splitlines()]
    assert (box_iou(boxes, [pair[0] for pair in BOXES] * 3) > 0.5).all()
    with av.open("out.mp4") as video:
        assert len(list(video.decode(video=0))) == 72


def test_a_video_never_replaces_its_source_and_none_is_made_of_nothing(predict):
    Path("clip.mkv").rename("clip.mp4")
    assert "the input itself" in predict("clip.mp4", "red", "--out", "./clip.mp4").refusal()
    Path("bad.mp4").write_text("not a video")
    before = Path("clip.mp4").read_bytes()
    assert "damaged" in predict("bad.mp4", "red", "--out", "clip.mp4").refusal()
    assert Path("clip.mp4").read_bytes() == before
