"""Cameras and network streams, read so that a slow consumer always gets the newest frame."""

import atexit
import errno
import itertools
import re
import ssl
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from types import ModuleType
from typing import Any

import numpy as np

from mmref.utils.errors import MMRefError
from mmref.utils.media import VideoFrame, capturing

PATIENCE = 10  # Seconds that a stream may send nothing.

_LIVE = re.compile(r"camera:\S*$|[a-z][a-z0-9+]+://", re.IGNORECASE)
_SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "rtp", "tcp", "udp")


def is_live(source: object) -> bool:
    return isinstance(source, str) and bool(_LIVE.match(source))


def without_secrets(source: str) -> str:
    """Only the scheme and the host: any other part may hold a password or a key."""
    return re.sub(r"://(?:.*@)?([^/?#]*).*", r"://\1", source, flags=re.DOTALL)


def check_live(source: str) -> None:
    scheme, _, rest = source.partition(":")
    if scheme.lower() == "camera":
        if not re.fullmatch(r"[0-9]{1,2}", rest):
            raise MMRefError(f"{source} is no camera. Give its number, as in camera:0.")
    elif scheme not in _SCHEMES:
        raise MMRefError(f"{scheme}:// cannot be read. Use a path, or {', '.join(_SCHEMES)}.")


def live_frames(source: str) -> Iterator[VideoFrame]:
    """Numbers count the frames that were dropped too."""
    check_live(source)
    return _stream(source) if "://" in source else _newest(_camera(int(source.partition(":")[2])))


def import_av() -> ModuleType:
    try:
        import av
    except ModuleNotFoundError as error:
        raise MMRefError("Streams, and writing videos, need: pip install av") from error
    return av


def _camera(index: int) -> Generator[VideoFrame, None, None]:
    with capturing(index) as (cv2, capture):
        for number in itertools.count():
            if (frame := capture.read()[1]) is None:
                raise MMRefError(
                    f"camera:{index} gives no {'more ' * bool(number)}frames. Check that it is "
                    "plugged in, that no other program has it, and that you may use it."
                )
            yield VideoFrame(number, time.monotonic(), cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))


def _options(scheme: str) -> dict[str, str]:
    options = {
        "protocol_whitelist": ",".join([*_SCHEMES, "tls", "crypto", "httpproxy"]),  # No local file.
        "analyzeduration": "500000",  # Microseconds.
    }
    if scheme.startswith("rtsp"):
        options["rtsp_flags"] = "prefer_tcp"
    if scheme.endswith("s") and (authorities := ssl.get_default_verify_paths().cafile):
        options["ca_file"] = authorities
    return options


def _stream(address: str) -> Iterator[VideoFrame]:
    av, shown, number = import_av(), without_secrets(address), None
    scheme = address.partition(":")[0]
    try:
        container = av.open(address, container_options=_options(scheme), timeout=PATIENCE)
        is_recording = bool(container.duration)  # A file on a server, which waits for its reader.
        decoded = _decode(av, container)
        with closing(decoded if is_recording else _newest(decoded)) as frames:
            for number, arrival, frame in frames:
                pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                yield VideoFrame(number, (frame.time or 0) if is_recording else arrival, pixels)
    except av.FFmpegError as error:
        is_late = isinstance(error, av.ExitError)
        cause = f"it sent nothing for {PATIENCE} seconds" if is_late else error.strerror
        mend = "Check that a video is being sent there"
        mend += ", and that its certificate is trusted (SSL_CERT_FILE)" * scheme.endswith("s")
        # FFmpeg's own message has the whole address.
        raise MMRefError(f"Cannot read the stream {shown}: {cause}. {mend}.") from None
    if number is None:
        raise MMRefError(f"The stream {shown} gives no picture. Check the address.")


def _decode(av: ModuleType, container: Any) -> Generator[tuple[int, float, Any], None, None]:
    numbers = itertools.count()
    with container:
        for packet in _packets(container) if container.streams.video else ():
            with suppress(av.InvalidDataError):  # A network loses packets, and the next may do.
                for frame in container.streams.video[0].decode(packet):
                    yield next(numbers), time.monotonic(), frame


def _packets(container: Any) -> Iterator:
    try:
        yield from container.demux(video=0)
    except OSError as error:
        # HTTP with no stated length ends by hanging up, which FFmpeg calls an error.
        if error.errno != errno.EIO or (container.size or 0) > 0:
            raise
        yield None  # For the frames that the decoder still holds.


def _newest(frames: Generator) -> Generator:
    """A thread takes every frame as it comes, and keeps only the last."""
    last: deque = deque(maxlen=1)
    ending: list[Exception | None] = []
    changed, is_unwanted = threading.Condition(), threading.Event()

    def post(place: deque | list, value: object) -> None:
        with changed:
            place.append(value)
            changed.notify()

    def read() -> None:
        try:
            with closing(frames):
                for frame in itertools.takewhile(lambda _: not is_unwanted.is_set(), frames):
                    post(last, frame)
            post(ending, None)
        except Exception as error:
            post(ending, error)

    def stop() -> None:
        is_unwanted.set()
        reader.join(PATIENCE)

    reader = threading.Thread(target=read, name="mmref-live", daemon=True)
    reader.start()
    atexit.register(stop)  # Python aborts if it ends while a thread is inside OpenCV.
    try:
        while True:
            with changed:
                changed.wait_for(lambda: last or ending)
                if not last:
                    break
                frame = last.pop()
            yield frame
    finally:
        stop()
        atexit.unregister(stop)
    if error := ending[0]:
        raise error
