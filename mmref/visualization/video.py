"""Writes answers as a video that a browser plays: H.264 in MP4."""

from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from mmref.utils.files import staged
from mmref.utils.live import import_av

_TICK = Fraction(1, 90_000)
_RATE = 25  # Frames a second, for those that have no time of their own.
_ENCODING = {"preset": "veryfast", "crf": "21"}
_BT709 = 1  # Browsers guess differently where a video does not name its colours.


class VideoWriter:
    """`close` makes a whole file of the frames so far, so an interrupted recording plays."""

    def __init__(self, path: Path) -> None:
        self._av, self._path, self._parts = import_av(), path, ExitStack()
        self._stream: Any = None
        self._start, self._ticks = 0.0, 0

    def write(self, picture: Image.Image, seconds: float | None) -> None:
        if self._stream is None:
            self._open(picture.size)
            self._start = seconds or 0.0
        else:
            ticks = round(((seconds or 0.0) - self._start) / _TICK)
            self._ticks = ticks if ticks > self._ticks else self._ticks + round(1 / _TICK / _RATE)
        codec = self._stream.codec_context
        frame = self._av.VideoFrame.from_image(picture).reformat(
            codec.width, codec.height, codec.pix_fmt, dst_colorspace=_BT709, dst_color_range="MPEG"
        )
        frame.pts, frame.time_base = self._ticks, _TICK
        self._encode(frame)

    def _open(self, size: tuple[int, int]) -> None:
        draft = self._parts.enter_context(staged(self._path))
        container = self._av.open(draft, "w", "mp4", container_options={"movflags": "faststart"})
        self._parts.enter_context(container)
        self._stream = container.add_stream("libx264", _RATE, _ENCODING)
        codec = self._stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in size)  # As 4:2:0 colour needs.
        codec.pix_fmt, codec.time_base = "yuv420p", _TICK
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        self._parts.callback(self._encode, None)

    def _encode(self, frame: Any) -> None:
        self._stream.container.mux(self._stream.encode(frame))

    def close(self) -> None:
        self._parts.close()
