"""Streams come from a server on this machine's loopback, and the camera is a stand-in."""

import io
import itertools
import json
import signal
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from mmref import MMRefError
from mmref.utils.live import live_frames, without_secrets
from tests.apis.test_media import write_video
from tests.video.clips import ColourFinder, painted, square


def frame_number(number):
    return painted([square(number % 160, 50)])


def jpeg_part(number):
    Image.fromarray(frame_number(number)).save(file := io.BytesIO(), "JPEG")
    head = f"--part\r\nContent-Type: image/jpeg\r\nContent-Length: {file.tell()}\r\n\r\n"
    return head.encode() + file.getvalue() + b"\r\n"


@pytest.fixture
def serve():
    """Gives the address of a server that sends `parts`, or else the status alone."""
    servers = []

    def start(parts=(), status=200, kind="multipart/x-mixed-replace; boundary=part"):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.end_headers()
                with suppress(ConnectionError):
                    for part in parts:
                        self.wfile.write(part)

            def log_message(self, *_):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}/live"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def endless():
    for number in itertools.count():
        time.sleep(0.002)
        yield jpeg_part(number)


def readers():
    return [thread for thread in threading.enumerate() if thread.name == "mmref-live"]


@pytest.mark.parametrize("call", ["track", "ground_batch"])
def test_a_slow_consumer_gets_the_newest_frame_of_a_stream(serve, call):
    is_busy = threading.Event()

    def parts():
        yield from map(jpeg_part, range(40))
        is_busy.wait(30)
        yield from map(jpeg_part, range(40, 100))

    options = {"every": 1} if call == "track" else {}
    answers = getattr(ColourFinder(), call)(serve(parts()), "red", **options)
    next(answers)
    is_busy.set()
    for reader in readers():
        reader.join(30)
    assert len(list(answers)) == 1


def test_numbers_count_the_dropped_frames_and_closing_ends_the_reader(serve):
    frames, numbers = live_frames(serve(endless())), []
    for number, _, pixels in itertools.islice(frames, 4):
        assert np.abs(pixels - frame_number(number).astype(int)).mean() < 2
        numbers.append(number)
        time.sleep(0.02)
    assert numbers == sorted(set(numbers))
    frames.close()
    assert not readers()


def test_a_damaged_frame_does_not_end_a_stream(serve):
    parts = list(map(jpeg_part, range(60)))
    head, gap, body = parts[50].partition(b"\r\n\r\n")
    parts[50] = head + gap + bytes(len(body) - 2) + b"\r\n"
    *_, last = live_frames(serve(parts))
    assert np.abs(last.pixels - frame_number(59).astype(int)).mean() < 1


def test_a_recording_on_a_server_gives_every_frame(serve, tmp_path):
    video = write_video(tmp_path / "clip.mkv", "MJPG").read_bytes()
    frames = list(live_frames(serve([video], kind="video/x-matroska")))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(40) / 10)


def test_a_playlist_on_a_server_cannot_open_a_local_file(serve, tmp_path):
    video = write_video(tmp_path / "clip.mp4", "mp4v")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{video.as_uri()}\n#EXT-X-ENDLIST\n"
    with pytest.raises(MMRefError):
        list(live_frames(serve([playlist.encode()], kind="application/vnd.apple.mpegurl")))


def test_a_stream_that_stalls_fails_after_its_frames(serve, monkeypatch):
    monkeypatch.setattr("mmref.utils.live.PATIENCE", 1)
    is_over = threading.Event()

    def parts():
        yield from map(jpeg_part, range(40))
        is_over.wait(30)

    frames = live_frames(serve(parts()))
    assert next(frames)
    with pytest.raises(MMRefError, match="sent nothing"):
        list(frames)
    is_over.set()


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "401"), (404, "404"), (200, "a video is being sent")]
)
def test_a_refusal_names_the_cause_and_no_password(serve, status, cause):
    address = serve([b"<html>Log in</html>"], status, "text/html").replace("//", "//me:hunter2@")
    with pytest.raises(MMRefError, match=cause) as caught:
        list(live_frames(address + "?key=hunter2"))
    assert "hunter2" not in str(caught.value) and caught.value.__suppress_context__
    assert without_secrets("rtsp://me:p@ss/w@camera.test:554/key?x") == "rtsp://camera.test:554"


@pytest.fixture
def camera(monkeypatch):
    """Camera 0 gives `count` frames, and there is no other."""

    class Camera:
        count, is_open = 10**9, False

        def __init__(self, index):
            self.numbers = iter(range(0 if index else self.count))
            Camera.is_open = True

        def read(self):
            time.sleep(0.002)
            number = next(self.numbers, None)
            return (False, None) if number is None else (True, frame_number(number)[..., ::-1])

        def release(self):
            Camera.is_open = False

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    return Camera


def test_a_camera_is_released_and_one_that_fails_is_named(camera):
    for (answer,) in ColourFinder().track("camera:0", "red"):
        assert answer.box
        break
    assert not camera.is_open
    camera.count = 5
    for name, cause in ("camera:0", "no more frames"), ("camera:1", "camera:1 gives no frames"):
        with pytest.raises(MMRefError, match=cause):
            list(ColourFinder().ground_batch(name, "red"))


def test_a_batch_reads_no_frame_ahead_from_a_users_own_camera():
    numbers = itertools.count()
    next(ColourFinder().ground_batch(map(frame_number, numbers), "red"))
    assert next(numbers) == 1


@pytest.mark.parametrize("flags", [[], ["--track"]])
def test_a_recording_that_is_interrupted_plays(run, camera, monkeypatch, tmp_path, flags):
    finder = ColourFinder()
    match = finder.backend.match

    def interrupted(*arguments):
        if finder.groundings == 2:
            signal.raise_signal(signal.SIGTERM if flags else signal.SIGINT)
        return match(*arguments)

    finder.backend.match = interrupted
    monkeypatch.setattr("mmref.apis.loading.load", lambda *_, **__: finder)
    outcome = run("predict", "camera:0", "red", "--json", "--out", tmp_path / "a.mp4", *flags)
    numbers = [json.loads(line)["frame"] for line in outcome.out.splitlines()]
    with av.open(tmp_path / "a.mp4") as video:
        assert len(list(video.decode(video=0))) == len(numbers) >= 3
    assert outcome.status == 130 and not camera.is_open


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("camera:front red", "no camera"),
        ("file:///clip.mp4 red", "cannot be read"),
        ("camera:0 camera:1 red", "only texts"),
        ("camera:0 a.jpg red", "only texts"),
        ("a.jpg camera:0 red", "first"),
        ("camera:0 red --labels out.json", "for photos"),
        ("camera:0 red --out out.gif", "takes a folder"),
        ("camera:0 red --every 2", "Add --track"),
        ("camera:0 red --track --top-k 2", "no runners-up"),
    ],
)
def test_a_mistake_is_told_before_the_model_loads(run, arguments, message):
    assert message in run("predict", *arguments.split(), "--model", "absent").refusal()
