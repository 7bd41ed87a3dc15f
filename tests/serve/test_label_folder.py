"""The folder and its table, through the routes that the page uses."""

import codecs
import io
import json
import os

import pytest
from PIL import Image

from mmref.datasets.writers.editing import EditableTable
from mmref.serve.folder import PhotoFolder
from mmref.serve.label_store import LabelStore
from tests.serve.user import table_of
from tests.stand_in import StandIn

A, B, C = [5, 5, 20, 20], [30, 8, 50, 28], [2, 30, 12, 40]
HEADER = "image,text,x1,y1,x2,y2\n"


def label(text, *boxes, mask=""):
    objects = [{"box": box, "mask": mask} for box in boxes]
    return {"id": f"k{len(text)}", "text": text, "objects": objects, "doubt": None}


class Page:
    def __init__(self, client):
        self.client, self.start = client, f"/folders/{client.get('/folder').json()['key']}/"

    def __call__(self, method, route, **request):
        return self.client.request(method, self.start + route, **request)

    def read(self, photo="1.png"):
        return self("POST", "labels", json={"photos": [photo]}).json()[0]

    def write(self, entry, status=200):
        body = json.dumps({"photos": [entry]})
        reply = self("PUT", "labels", content=body, headers={"Content-Type": "application/json"})
        assert reply.status_code == status, reply.text
        return reply.json()

    def add(self, *labels, photo="1.png", status=200):
        entry = self.read(photo)
        return self.write({**entry, "labels": [*entry["labels"], *labels]}, status)


@pytest.fixture
def page(serve, folder):
    return Page(serve(StandIn(), folder=folder))


def test_a_table_that_is_there_keeps_its_form_and_all_that_is_not_edited(page, folder):
    lines = [
        "Cups, by Ana",
        "Split;Image;text;x;y;w;h;category;;note",
        'val;.\\1.png;cpu;5,5;5;14,5;15;cup;odd;"two\nlines;"',
        'val; 1.png; "jug";30;8;20;20;jug;;-1',
        "",
        "train;elsewhere.png;faulty;x;1;1;1",
    ]
    (table := folder / "labels.csv").write_bytes("\r\n".join(lines).encode())
    table.chmod(0o660)
    cup, jug = (entry := page.read())["labels"]
    assert cup["objects"] == [{"box": [5.5, 5, 20, 20], "mask": ""}]
    page.write({**entry, "labels": [cup | {"text": "=cup; café"}, label("both", B, C)]})
    page.add(jug)  # As undoing its removal does.
    page.add(label("a"), photo="2.png")
    assert table.read_bytes().removeprefix(codecs.BOM_UTF8).decode().split("\r\n") == [
        lines[0],
        lines[1] + ";mmref_id;targets",
        f'val;.\\1.png;"\' =cup; café";"5,5";5;"14,5";15;cup;odd;"two\nlines;";{cup["id"]};1',
        "",
        lines[5] + ";;;;;",
        "val;1.png;both;30;8;20;20;jug;;;k4;2",
        "val;1.png;both;2;30;10;10;;;;k4;2",
        f"val;1.png;jug;30;8;20;20;jug;;-1;{jug['id']};1",
        "train;2.png;a;;;;;;;;k1;0",
        "",
    ]
    assert table.stat().st_mode & 0o777 == 0o660
    assert page("GET", "overview").json()["notes"][0].startswith("1 row")


def test_twin_rows_keep_their_ids_when_one_goes(page, folder):
    (folder / "labels.csv").write_text(HEADER + "1.png,cup,5,5,20,20\n" * 2)
    entry = page.read()
    page.write({**entry, "labels": entry["labels"][1:]})
    assert list(EditableTable(folder / "labels.csv").labels["1.png"]) == [entry["labels"][1]["id"]]


def test_an_outside_edit_is_never_overwritten(page, folder, monkeypatch):
    (table := folder / "labels.csv").write_text(HEADER)
    stale = page.read()
    table.write_text(first := HEADER + "1.png,jug,30,8,50,28\n")
    page.write({**stale, "labels": [label("cup", A)]}, 409)

    with monkeypatch.context() as patch:  # Even one that comes while the new table is written.
        patch.setattr("shutil.copymode", lambda *_: table.write_text(first + "2.png,x,1,1,9,9\n"))
        page.add(label("cup", A), status=409)
    page.add(label("cup", A))
    assert [text for _, text, _ in table_of(table)] == ["cup", "jug", "x"]

    whole = table.read_bytes()
    table.write_text(first)  # As a spreadsheet that has been open all the while saves it.
    (note,) = page("GET", "overview").json()["notes"]
    (backup,) = folder.glob("labels-before-*.csv")
    assert backup.name in note and backup.read_bytes() == whole


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEADER + '1.png,"cup,5,5,20,20\n', "quotation mark"),
        (HEADER + "1.png,cup, red,5,5,20,20\n", "7 cells"),
        (HEADER + "1.png,caf\xe9,5,5,20,20\n", "UTF-8"),
        ("name,class\n1.png,cup\n", "needs the columns"),
    ],
)
def test_a_table_that_cannot_be_read_is_left_alone(page, folder, run, content, cause):
    entry = page.read()
    (table := folder / "labels.csv").write_text(content, "latin-1")
    assert cause in page.write({**entry, "labels": [label("cup", A)]}, 503)["detail"]
    assert cause in run("label", folder).refusal()
    assert table.read_text("latin-1") == content


def test_nothing_that_check_would_fault_is_written(page, folder):
    for labels, cause in [
        ([label("word " * 129, A)], "129 words"),
        ([label("cup \ud800", A)], "unicode"),
        ([label("", A, B)], "no words"),
        ([label("cup", A, A)], "same box"),
        ([label("cup", A), label("jug", B)], "id of its own"),
        ([label("cup", A), label(" cup")], "Two labels"),
        ([label("cup", [70, 5, 90, 20])], "outside"),
        ([label("cup", A) | {"doubt": float("nan")}], "finite"),
    ]:
        assert cause in page.add(*labels, status=422)["detail"]
    assert not (folder / "labels.csv").exists()
    (saved,) = page.add(label("cup", A, mask="[[30, 8, 50, 8, 50, 28]]"))
    assert saved["labels"][0]["objects"] == [{"box": A, "mask": ""}]


def test_odd_names_are_labelled_or_told_of(page, folder):
    names = ["=a.png", " b.png", 'c,"d";e.png', "f#?%20&+.png", "g\nh.png", "ü/杯.PNG", "no suffix"]
    (folder / "ü").mkdir()
    for name in [*names, "back\\slash.png", os.fsdecode(b"\xff.png"), ".hidden.png"]:
        (folder / name).write_bytes((folder / "1.png").read_bytes())
    assert set(page("GET", "photos").json()) == {*names, "1.png", "2.png", "10.png"}
    assert page("GET", "overview").json()["notes"][0].startswith("Left out: 2.")
    for name in names:
        assert page("GET", "picture", params={"name": name}).headers["Size"] == "64 48"
        page.add(label("cup", A), photo=name)
    assert table_of(folder / "labels.csv") == sorted((name, "cup", [A]) for name in names)
    assert set(EditableTable(folder / "labels.csv").labels) == set(names)


def test_nothing_outside_the_folder_is_read_or_written(page, folder, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    Image.new("L", (64, 48), 255).save(private := outside / "private.png")
    (folder / "link.png").symlink_to(private)
    (folder / "linked").symlink_to(outside)
    (folder / "inner.png").symlink_to("1.png")
    assert page("GET", "photos").json() == ["1.png", "2.png", "10.png", "inner.png"]
    (folder / "2.png").unlink()
    (folder / "2.png").symlink_to(private)
    for name in ("link.png", "2.png", "linked/private.png", "../outside/private.png", str(private)):
        for method, route in (("GET", "picture"), ("GET", "mask"), ("POST", "encode")):
            assert page(method, route, params={"name": name}).status_code == 422

    def add(name, shade):
        Image.new("L", (9, 9), shade).save(file := io.BytesIO(), "PNG")
        return page("POST", "photos", params={"name": name}, content=file.getvalue()).json()

    assert add("../outside/new.png", 0) == add("again.png", 0) == "outside/new.png"
    assert [add("1.png", 1), add("labels.csv", 2)] == ["1-2.png", "labels.csv.png"]
    assert "leads out" in add("linked/new.png", 3)["detail"]
    entry = page.read()
    (folder / "labels.csv").symlink_to(outside / "labels.csv")
    page.write({**entry, "labels": [label("cup", A)]}, 503)
    assert list(outside.iterdir()) == [private]
    assert page.client.get("/folders/another/photos").status_code == 404


def test_a_mask_picture_shows_as_a_mask_and_not_as_a_photo(page, folder):
    (mask := Image.new("L", (64, 48))).paste(255, A)
    mask.save(folder / "cup.png")
    (folder / "labels.csv").write_text(f"{HEADER[:-1]},mask\n1.png,cup,5,5,20,20,cup.png\n")
    assert "cup.png" not in page("GET", "photos").json()
    assert page("GET", "mask", params={"name": "cup.png"}).json()["size"] == [48, 64]


def test_one_server_has_a_folder_at_a_time(folder, run):
    with LabelStore(PhotoFolder(folder)):
        assert "Another `mmref label`" in run("label", folder).refusal()
    assert "not a folder" in run("label", folder / "1.png").refusal()
