"""Overload, made certain by a model that waits to be let go."""

import gc
import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from PIL.PngImagePlugin import PngImageFile

from mmref.apis.predictor import Predictor
from mmref.serve.limits import MB
from mmref.serve.schemas import SentFile
from mmref.utils.garbage import collection_paused
from tests.stand_in import StandIn


class Held(Predictor):
    """Notes what it is asked, and stops at the text "the shape" until it is let go."""

    def __init__(self, model):
        super().__init__(model.backend)
        self.asked, self.is_held, self.let_go = [], threading.Event(), threading.Event()

    def ground(self, photo, texts, *choice, **options):
        self.asked += texts.texts
        if texts.texts == ["the shape"]:
            self.is_held.set()
            self.let_go.wait(60)
        return super().ground(photo, texts, *choice, **options)


def begin(client, path, headers, body=b""):
    """A connection that has sent this much of a request."""
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)
    connection.putrequest("POST", path)
    for header in headers.items():
        connection.putheader(*header)
    connection.endheaders(body)
    return connection


def status_of(connection):
    with closing(connection):
        response = connection.getresponse()
        assert json.load(response)
        return response.status


def until_waiting(client, count):
    for _ in range(3000):
        if client.get("/health").json()["waiting"] == count:
            return
        time.sleep(0.01)
    pytest.fail(f"The queue never held {count}.")


@pytest.fixture
def busy(serve, scene):
    """A server whose model is held in the middle of a request, and a way to ask it more."""
    held, png = Held(StandIn()), scene.read_bytes()
    client = serve(held, queue=2, quick_queue=2)
    photo_id = client.post("/photos", content=png).json()["photo_id"]

    def ask(text, is_kept=False):
        body = json.dumps({"photo_id": photo_id}).encode() if is_kept else png
        path = f"/ground?text={text.replace(' ', '+')}"
        kind = "application/json" if is_kept else "image/png"
        return begin(client, path, {"Content-Length": len(body), "Content-Type": kind}, body)

    with closing(ask("the shape")) as first:
        assert held.is_held.wait(60)
        held.asked.clear()
        yield client, held, ask, first
        held.let_go.set()


def test_a_full_queue_refuses_and_quick_questions_go_first(busy, scene):
    client, held, ask, first = busy
    waiting = [first]
    for text, is_kept in [("red", False), ("green", False), ("blue", True), ("white", True)]:
        waiting.append(ask(text, is_kept))
        until_waiting(client, len(waiting) - 1)
    refused = client.post("/ground?text=purple", content=scene.read_bytes())
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert status_of(ask("purple", is_kept=True)) == 503
    held.let_go.set()
    assert list(map(status_of, waiting)) == [200] * 5
    assert held.asked == ["blue", "white", "red", "green"]


def test_a_client_that_leaves_gives_up_its_place(busy):
    client, held, ask, _ = busy
    with closing(ask("red")):
        until_waiting(client, 1)
    until_waiting(client, 0)
    held.let_go.set()
    assert status_of(ask("blue")) == 200
    assert held.asked == ["blue"]


def test_stopping_finishes_what_has_begun_and_refuses_the_rest(busy):
    client, held, ask, first = busy
    second = ask("red")
    until_waiting(client, 1)
    client.server.stop()
    assert status_of(second) == 503
    held.let_go.set()
    assert status_of(first) == 200


def test_a_large_upload_is_refused_before_it_ends(serve, model):
    client = serve(model, upload_bytes=2**17)
    assert status_of(begin(client, "/ground", {"Content-Length": 2**17 + 1})) == 413
    chunks = b"10000\r\n%b\r\n" % bytes(2**16) * 3
    assert status_of(begin(client, "/photos", {"Transfer-Encoding": "chunked"}, chunks)) == 413
    # A client that reads only after it has sent everything is told as well.
    assert "0.125 MB" in client.post("/ground", content=bytes(2**23)).json()["detail"]


def test_stalled_uploads_are_bounded_in_number_and_time(serve, model):
    client = serve(model, queue=1, upload_seconds=1.5)
    stalled = [begin(client, "/photos", {"Content-Length": 2**20}, bytes(2**17)) for _ in range(3)]
    assert sorted(map(status_of, stalled)) == [408, 408, 503]
    assert client.post("/photos", content=bytes(2**17)).status_code == 422  # It got a place.


def test_refused_uploads_are_freed_without_the_cycle_collector(client, scene):
    gc.collect()
    with collection_paused():
        for text in ("red", "?!", "zebra"):
            client.post("/ground", params={"text": text}, content=scene.read_bytes()[:200])
        client.post("/ground", json={"photo_id": "a", "text": "red"})  # The last one is over.
        assert not [thing for thing in gc.get_objects() if type(thing) in (SentFile, PngImageFile)]


def test_the_photo_used_longest_ago_is_forgotten(serve, model, scenes):
    photos = sorted(scenes.parent.glob("photos/*"))[:3]
    size = model.encode(photos[0]).nbytes + 2**16 + max(x.stat().st_size for x in photos)
    client = serve(model, kept_bytes=2 * size)

    def keep(photo):
        return client.post("/photos", content=photo.read_bytes()).json()["photo_id"]

    def ask(photo_id):
        return client.post("/ground", json={"photo_id": photo_id, "text": "red"}).status_code

    first, second = map(keep, photos[:2])
    ask(first)
    assert list(map(ask, [keep(photos[2]), first, second])) == [200, 200, 404]


def test_a_kept_photo_is_segmented_like_a_sent_one_once_and_within_the_limit(serve):
    canvases = []

    def encode_photo(canvas):
        canvases.append(canvas)
        return {"features": np.zeros(4 * MB, np.uint8)}

    def segment(photo, boxes):
        return np.ones((len(boxes), 8, 8), np.float32), np.ones(len(boxes))

    masker = SimpleNamespace(size=64, encode_photo=encode_photo, segment=segment)
    client = serve(Predictor(StandIn().backend, lambda: masker), kept_bytes=7 * MB)
    noise = np.random.default_rng(0).integers(256, size=(2, 100, 700), dtype=np.uint8)
    photos = [b"P5 700 100 255 " + pixels.tobytes() for pixels in noise]
    first, second = (client.post("/photos", content=x).json()["photo_id"] for x in photos)

    def ask(photo_id):
        question = {"photo_id": photo_id, "text": "red", "masks": True}
        return client.post("/ground", json=question)

    sent = client.post("/ground?text=red&masks=true", content=photos[0])
    assert ask(first).json() == ask(first).json() == sent.json()
    assert len(canvases) == 2 and np.array_equal(*canvases)
    assert [ask(x).status_code for x in (second, first)] == [200, 404]


def test_clients_at_once_each_get_their_own_answer(client, model, scenes):
    asked = [(photo, "leftmost shape") for photo in sorted(scenes.parent.glob("photos/*"))]

    def ask(photo, text):
        return client.post("/ground", params={"text": text}, content=photo.read_bytes()).json()

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, *zip(*asked, strict=True)))
    assert answers == [[model.ground(*question)[0].to_json()] for question in asked]
