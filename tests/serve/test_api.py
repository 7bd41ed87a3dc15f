import csv
import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from mmref.datasets.scenes.generator import SIDE
from tests.stand_in import GUESS, RED, StandIn, mask_in, patches

TEXTS = ["the leftmost shape", "red circle, café"]
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture
def png(scene):
    return scene.read_bytes()


def reason(response, status=422):
    assert response.status_code == status
    return response.json()["detail"]


@pytest.mark.parametrize("options", [{}, {"top_k": 3}, {"top_k": 1, "min_score": 2}])
def test_answers_are_those_of_predict(client, run, trained, scene, png, options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags += ["--model", trained, "--exact", "--device", "cpu", "--json"]
    response = client.post("/ground", files={"photo": png}, data={"text": TEXTS, **options})
    assert response.json() == json.loads(run("predict", scene, *TEXTS, *flags).out)


def test_natural_ways_to_ask(client, model, png):
    photo_id = client.post("/photos", content=png).json()["photo_id"]
    for request in [
        {"files": {"image": png}, "data": {"expressions": TEXTS}},
        {"files": {"file": png}, "data": {"texts": json.dumps(TEXTS), "top_k": ""}},
        {"files": {"upload": png}, "data": {"prompt": "\r\n".join([*TEXTS, ""])}},
        {"files": {"photo": png}, "params": {"query": TEXTS}},
        {"content": png, "params": {"text": TEXTS}, "headers": FORM},
        {"data": {"photo_id": photo_id, "text": TEXTS}},
        {"json": {"photo_id": photo_id, "texts": TEXTS, "top_k": None}},
    ]:
        answers = client.post("/ground", **request).json()
        assert answers == [answer.to_json() for answer in model.ground(png, TEXTS)], request


def test_a_kept_photo_is_not_encoded_again(client, model, png, monkeypatch):
    (why,) = model.explain(png, TEXTS[0])
    kept = client.post("/photos", files={"photo": png}).json()
    assert (kept["width"], kept["height"]) == (SIDE, SIDE)
    monkeypatch.setattr(model.backend, "encode_photos", None)
    assert client.post("/photos", files={"photo": png}).json() == kept
    question = {"photo_id": kept["photo_id"], "text": TEXTS[0], "heat": True}
    (answer,) = client.post("/ground", json=question).json()
    assert np.array(answer["heat"]) == pytest.approx(why.heat, abs=1e-3)
    assert answer["heat_box"] == [0, 0, SIDE, SIDE]


def test_a_text_with_no_known_word_gets_no_box_beside_the_others(client, png):
    fields = {"text": ["zebra", TEXTS[0]], "heat": True}
    unknown, known = client.post("/ground", files={"photo": png}, data=fields).json()
    assert unknown.items() >= {"box": None, "heat": None, "unknown_words": ["zebra"]}.items()
    assert known["box"] and known["heat"]


def test_bad_fields_get_a_reason(client, png):
    for fields, cause in [
        ({}, "'text' is missing"),
        ({"text": "?!"}, "has no words"),
        ({"text": "zebra"}, "knows none of the words"),
        ({"text": "red " * 200}, "200 words"),
        ({"text": ["red"] * 101}, "at most 100"),
        ({"text": '["red", 7]'}, "7 as text"),
        ({"text": '["red'}, "JSON cannot be read"),
        ({"text": '["red \\ud800"]'}, "unicode"),
        ({"txt": "red"}, "no field 'txt'"),
        ({"text": "red", "top_k": "few"}, "'few' as top_k"),
        ({"text": "red", "top_k": 0}, "'0' as top_k"),
        ({"text": "red", "top_k": [1, 2]}, "twice"),
        ({"text": "red", "min_score": "nan"}, "finite"),
        ({"text": "red", "photo_id": "a"}, "not both"),
    ]:
        assert cause in reason(client.post("/ground", files={"photo": png}, data=fields))


def test_bad_bodies_get_a_reason(client, png):
    def ask(status=422, **request):
        return reason(client.post("/ground", params={"text": "red"}, **request), status)

    assert "no photo" in ask()
    assert "'notes.txt' is not in a format" in ask(files={"photo": ("notes.txt", b"words")})
    assert "Cannot read the photo 'cut.png'" in ask(files={"photo": ("cut.png", png[:200])})
    assert "limit" in ask(content=b"P5 20000 20000 255 ")
    assert "twice" in ask(files=[("photo", png), ("photo", png)])
    assert "must be an object" in ask(json=[1])
    assert "JSON cannot be read" in ask(content=b'{"a":' + b"[" * 100_000, headers=JSON)
    assert "past 4 MB" in ask(json={"text": "a" * 2**22})
    assert "boundary" in ask(400, content=png, headers={"Content-Type": "multipart/form-data"})
    assert "/photos again" in ask(404, json={"photo_id": "forgotten"})


def test_no_path_or_url_is_read(client, scene):
    for name in (str(scene), scene.as_uri(), str(client.base_url.join("/page/icon.svg"))):
        for kind in ("data", "json"):
            response = client.post("/ground", **{kind: {"photo": name, "text": "red"}})
            assert "reads no path or URL" in reason(response)
    assert client.get("/page/%2e%2e/app.py").status_code == 404


def test_other_sites_are_refused(serve, model):
    client = serve(model, allowed_hosts=["Cups.example"])
    port = client.base_url.port
    for headers, status in [
        ({"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}, 200),
        ({"Host": "[::1]:9000"}, 200),  # As through a tunnel.
        ({"Host": "cups.example", "Origin": "https://cups.example"}, 200),
        ({"Origin": "https://cups.example"}, 200),
        ({"Host": f"other.example:{port}", "Origin": f"http://other.example:{port}"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "[oops"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": f"http://127.0.0.1:{port + 1}"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        assert client.get("/health", headers=headers).status_code == status, headers


def test_health_and_schema(client):
    assert client.get("/health").json().items() >= {"status": "ok", "model": "scenes"}.items()
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/ground", "/photos", "/corrections", "/health"}
    form = paths["/ground"]["post"]["requestBody"]["content"]["multipart/form-data"]["schema"]
    assert {"photo", "text", "top_k", "min_score"} <= set(form["properties"])


def zipped(client, photos, corrections):
    files = [("photo", photo) for photo in photos]
    return client.post("/corrections", files=files, data={"corrections": json.dumps(corrections)})


def test_any_names_are_safe_and_apart_in_the_zip(client, run, tmp_path):
    names = [
        "../../up.png",
        "C:\\a\\CON.png",
        "a.png",
        "a.png",
        "A.PNG",
        "=1;x.bat",
        "é" * 300,
        ".",
    ]
    photos = []
    for shade, name in enumerate(names):
        Image.new("L", (20, 20), shade).save(file := io.BytesIO(), "PNG")
        photos.append((name, file.getvalue()))
    photos.append(photos[2])
    rows = [{"photo": n, "text": f"cup {n}", "box": [1, 2, 9, 30]} for n in range(len(photos))]
    archive = zipfile.ZipFile(io.BytesIO(zipped(client, photos, rows).content))
    assert len({name.lower() for name in archive.namelist()}) == len(archive.namelist()) == 9
    table = list(csv.DictReader(archive.read("corrections.csv").decode("utf-8-sig").splitlines()))
    for row, (_, content) in zip(sorted(table, key=lambda row: row["text"]), photos, strict=True):
        folder, name = row["image"].split("/")
        assert folder == "photos" and name.endswith(".png")
        assert name.removesuffix(".png").replace("-", "").isalnum()
        assert archive.read(row["image"]) == content
    archive.extractall(tmp_path)
    report = json.loads(run("check", tmp_path / "corrections.csv", "--json").out)
    assert report["faults"] == report["notes"] == []


def test_corrections_that_check_would_fault_are_refused(client, png):
    good = {"photo": 0, "text": "cup", "box": [1, 2, 30, 40]}
    for change, cause in [
        ({"photo": 1}, "Photo 1"),
        ({"text": "=-"}, "no words"),
        ({"box": [30, 2, 1, 40]}, "reversed"),
        ({"box": [200, 2, 300, 40]}, "outside"),
        ({"box": [1, 2]}, "as box"),
    ]:
        assert cause in reason(zipped(client, [png], [good | change]))
    assert "not in a format" in reason(zipped(client, [b"words"], [good]))
    assert "JSON list" in reason(zipped(client, [png], []))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_sets_and_masks_are_given_for_a_sent_or_a_kept_photo(serve):
    client = serve(StandIn())
    patches().save(file := io.BytesIO(), "PNG")
    photo_id = client.post("/photos", content=file.getvalue()).json()["photo_id"]
    for photo in ({"content": file.getvalue()}, {"json": {"photo_id": photo_id}}):

        def ask(photo=photo, **fields):
            return client.post("/ground", params=fields, **photo).json()[0]

        assert (ask(text="blue")["box"], ask(text="blue")["objects"]) == (None, [])
        assert ask(text="blue", min_score=0)["box"] == [*GUESS]
        assert ask(text="red one")["objects"] == [{"box": [*RED[0]], "score": 0.9}]
        assert len(ask(text="red one", find_all=True)["objects"]) == 2
        objects = ask(text="red one", all=True, masks=True)["objects"]
        for found, box in zip(objects, RED, strict=True):
            assert np.array_equal(coco_mask.decode(found["mask"]), mask_in(box))
    described = client.get("/openapi.json").json()["components"]["schemas"]
    assert "objects" in described["Answer"]["required"]
    assert set(described["Found"]["properties"]) == set(objects[0])
