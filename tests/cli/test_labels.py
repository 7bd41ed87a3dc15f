"""`mmref predict --labels`, as other people's readers and mmref's own open it."""

import csv
import itertools
import json
import os
import shutil
import signal
import weakref
from pathlib import Path

import numpy as np
import pytest
import supervision
from PIL import ExifTags, Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from mmref import MMRefError
from mmref.datasets.writers.outlines import outline
from mmref.structures.masks import CroppedMask
from tests.apis.test_media import write_video
from tests.datasets.annotation_files import checked
from tests.stand_in import GREEN, RED, SIZE, StandIn, mask_in, patches

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

TEXTS = ["red", "blue", '=green: "é" #1 🍏']
BOXES, CLASSES = np.array([*RED, *GREEN]), [0, 0, 2]
MASKS = np.array([mask_in(box) for box in BOXES])
NAMES = ["-a.png", "a.gif", "a.png", "deep_a.png", "turned.jpg", "deep/a.png"]
OUTS = ["out.json", "out.csv", "out"]


@pytest.fixture
def stand_in():
    return StandIn()


@pytest.fixture
def predict(run, stand_in, tmp_path, monkeypatch):
    monkeypatch.setattr("mmref.apis.loading.load", lambda *_, **__: stand_in)
    monkeypatch.chdir(tmp_path)
    Path("photos/deep").mkdir(parents=True)
    for name in NAMES:
        patches().save(f"photos/{name}")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    patches().rotate(90, expand=True).save("photos/turned.jpg", quality=98, exif=exif)
    return lambda *arguments: run("predict", *arguments)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("flags", [[], ["--masks"]])
def test_pycocotools_and_supervision_read_the_coco_file(predict, run, flags):
    outcome = predict("photos", *TEXTS, "--labels", "out/coco.json", *flags)
    assert (outcome.status, outcome.out) == (0, "")
    coco = COCO("out/coco.json")
    assert [category["name"] for category in coco.cats.values()] == TEXTS
    assert [x["file_name"] for x in coco.imgs.values()] == [f"../photos/{x}" for x in NAMES]
    assert len(coco.anns) == 3 * len(NAMES)
    sized = np.column_stack([BOXES[:, :2], BOXES[:, 2:] - BOXES[:, :2]])
    for image in coco.imgs.values():
        found = coco.imgToAnns[image["id"]]
        assert (image["width"], image["height"]) == SIZE
        assert [x["bbox"] for x in found] == sized.tolist()
        assert [(x["category_id"], x["score"]) for x in found] == [(1, 0.9), (1, 0.8), (3, 0.7)]
        assert [x["area"] for x in found] == [432 if flags else 480, 200, 280]
        assert not flags or np.array_equal([coco.annToMask(x) for x in found], MASKS)
    assert json.loads(run("check", "out/coco.json", "--json").out)["faults"] == []
    dataset = supervision.DetectionDataset.from_coco("photos", "out/coco.json")
    assert (dataset.classes, len(dataset)) == (TEXTS, len(NAMES))
    for found in dataset.annotations.values():
        assert np.array_equal(found.xyxy, BOXES) and found.class_id.tolist() == CLASSES
        assert not flags or np.array_equal(found.mask, MASKS)


@pytest.mark.parametrize("flags", [[], ["--masks"]])
def test_supervision_reads_the_yolo_folder(predict, flags):
    assert predict("photos", *TEXTS, "--labels", "out", *flags).status == 0
    dataset = supervision.DetectionDataset.from_yolo("out/images", "out/labels", "out/data.yaml")
    assert (dataset.classes, len(dataset)) == (TEXTS, len(NAMES))
    assert len(list(Path("out/labels").iterdir())) == len(NAMES)
    for path, found in dataset.annotations.items():
        # Even a reader that ignores EXIF sees the photo upright.
        assert np.abs(np.array(Image.open(path), int) - patches()).mean() < 5
        assert found.class_id.tolist() == CLASSES
        assert found.xyxy == pytest.approx(BOXES, abs=1 if flags else 1e-3)
        assert not flags or np.array_equal(found.mask, MASKS)
    train, val = (Path(f"out/{split}.txt").read_text().splitlines() for split in ("train", "val"))
    assert train and val
    assert sorted(Path("out", x) for x in train + val) == sorted(Path("out/images").iterdir())
    assert Path("out/images/-a.png").read_bytes() == Path("photos/-a.png").read_bytes()


def test_a_photo_with_nothing_in_it_has_an_empty_yolo_file(predict):
    Path("out").mkdir()
    assert predict("photos/a.png", "blue", "--labels", "out").status == 0
    assert Path("out/labels/a.txt").read_text() == ""


@pytest.mark.parametrize("seed", range(20))
def test_an_outline_keeps_every_piece_and_hole_but_for_thin_joins(seed):
    blocks = np.random.default_rng(seed).random((6, 6)) < 0.5
    crop = np.kron(blocks, np.ones((20, 20), bool))
    mask = CroppedMask.of(crop, (5, 0), (125, 130))
    filled = supervision.polygon_to_mask(outline(mask), mask.photo_size).astype(bool)
    assert filled[mask.full()].all()
    extra = filled & ~mask.full()
    assert not np.lib.stride_tricks.sliding_window_view(extra, (3, 3)).all((2, 3)).any()


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (2, 2)])
def test_the_outline_of_a_tiny_mask_is_a_polygon(shape):
    mask = CroppedMask.of(np.ones(shape, bool), (2, 3), (9, 9))
    assert np.array_equal(supervision.polygon_to_mask(outline(mask), (9, 9)), mask.full())


@pytest.mark.parametrize("out", ["photos/t.csv", "out/t.tsv", "t.jsonl"])
def test_the_table_reads_back_the_same(predict, run, out):
    texts = [*TEXTS, "red or green"]
    assert predict("photos", *texts, "--labels", out, "--masks").status == 0
    assert run("check", out).status == 0
    records = checked(Path(out), with_masks=True)[1]
    assert {Path(x.image).resolve() for x in records} == {
        Path("photos", x).resolve() for x in NAMES
    }
    for record in records:
        targets = [np.flatnonzero(row).tolist() for row in record.targets]
        assert (list(record.texts), targets) == (texts, [[0, 1], [], [2], [0, 1, 2]])
        assert np.array_equal(record.boxes, BOXES)
        assert list(record.categories) == [TEXTS[n] for n in CLASSES]
        assert np.array_equal([coco_mask.decode(mask) for mask in record.masks], MASKS)


def test_no_cell_of_the_table_is_a_formula(predict):
    assert predict("photos", *TEXTS, "--labels", "photos", "--format", "table").status == 0
    with Path("photos/labels.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert not [cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@"))]
    counts = [(row["targets"], row["score"]) for row in rows[:4]]
    assert counts == [("2", "0.9"), ("2", "0.8"), ("0", ""), ("1", "0.7")]


def test_a_model_trains_on_the_table(predict, run):
    assert predict("photos", *TEXTS, "--labels", "t.csv", "--masks").status == 0
    options = ["--data", "t.csv", "--epochs", 1, "--work-dir", "work"]
    assert run("train", "rccf_tiny_scenes", *options).status == 0


def test_repeated_texts_and_photos_are_labelled_once(predict):
    photos = ["photos/a.png", "photos/deep/../a.png", "photos/a.png"]
    outcome = predict(*photos, "red", "Red!", "green", "red", "--labels", "out.json", "--json")
    assert len(json.loads(outcome.out)["answers"]) == 4
    coco = COCO("out.json")
    assert [x["name"] for x in coco.cats.values()] == ["red", "green"]
    assert [x["category_id"] for x in coco.anns.values()] == [1, 1, 2]


def test_paths_resolve_from_a_linked_folder(predict):
    Path("far/away").mkdir(parents=True)
    Path("link").symlink_to("far/away")
    assert predict("photos/a.png", "red", "--labels", "link/out.json").status == 0
    assert Path("link", COCO("link/out.json").imgs[1]["file_name"]).samefile("photos/a.png")


def test_an_unreadable_photo_is_reported_and_the_rest_are_written(predict):
    Path("photos/b.jpg").write_text("not a photo")
    outcome = predict("photos", "red", "--labels", "out.json")
    assert outcome.status == 1 and "b.jpg" in outcome.err and "left out 1" in outcome.err
    assert len(COCO("out.json").imgs) == len(NAMES)
    assert predict("photos/b.jpg", "photos/b.jpg", "red", "--labels", "none.json").status == 1
    assert not Path("none.json").exists()


@pytest.mark.parametrize("out", OUTS)
@pytest.mark.parametrize("stop", [KeyboardInterrupt, MMRefError("It diverged."), signal.SIGINT])
def test_a_run_that_stops_keeps_the_labels_so_far(predict, stand_in, out, stop):
    match, turns = stand_in.backend.match, itertools.count(1)

    def interrupted(*arguments):
        turn = next(turns)
        if stop is signal.SIGINT and turn == 2:  # That photo is still finished.
            signal.raise_signal(stop)
        elif turn == 3:
            raise stop
        return match(*arguments)

    stand_in.backend.match = interrupted
    outcome = predict("photos", "red", "--labels", out)
    assert outcome.status == (1 if isinstance(stop, MMRefError) else 130)
    assert f"no photo after photos/{NAMES[1]}" in outcome.err
    labelled = list(Path("out/labels").iterdir()) if out == "out" else checked(Path(out))[1]
    assert len(labelled) == 2


def test_a_file_that_appears_during_the_run_is_kept(predict, stand_in):
    match = stand_in.backend.match
    stand_in.backend.match = lambda *x: Path("out.csv").write_text("mine") and match(*x)
    assert "already exists" in predict("photos", "red", "--labels", "out.csv").refusal()
    assert Path("out.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("photos red --labels mine.csv", "already exists"),
        ("photos red --labels photos", "already exists"),
        ("photos red --labels link.json", "already exists"),
        ("photos red --labels out.xml", "any format"),
        ("photos red --labels out.csv --format coco", "--format coco"),
        ("photos red --format coco", "--labels OUT"),
        ("photos red --labels out --out out/pictures", "to themselves"),
        ("photos clip.avi red --labels out.json", "is a video"),
        ("photos red zebra --labels out.json", "none of the words in 'zebra'"),
        ("odd red --labels out.csv", "Rename it"),
    ],
)
def test_a_refusal_changes_nothing(predict, arguments, message):
    Path("mine.csv").write_text("corrected by hand")
    Path("link.json").symlink_to("photos/a.png")
    Path("odd").mkdir()
    shutil.copy("photos/a.png", os.fsdecode(b"odd/caf\xe9.png"))
    write_video("clip.avi", "MJPG", 2)
    before = contents()
    assert message in predict(*arguments.split()).refusal()
    assert contents() == before


@pytest.mark.parametrize("out", OUTS)
def test_only_a_few_photos_and_answers_are_held_at_once(predict, stand_in, out):
    for number in range(40):
        shutil.copy("photos/a.png", f"photos/{number}.png")
    fit, ground, seen, counts = stand_in.fit, stand_in.ground, [], []

    def watched_ground(*arguments, **options):
        answers = ground(*arguments, **options)
        seen.append(weakref.ref(answers[0]))
        counts.append(sum(x() is not None for x in list(seen)))
        return answers

    stand_in.fit = lambda image, masks: seen.append(weakref.ref(image)) or fit(image, masks)
    stand_in.ground = watched_ground
    assert predict("photos", "red", "--labels", out).status == 0
    assert max(counts) < 15


@pytest.mark.parametrize(("options", "classes"), [([], [1]), (["--min-score", 0], [1, 2])])
def test_a_model_of_single_targets_does_not_label_its_weak_guesses(
    predict, stand_in, options, classes
):
    stand_in.backend.finds_sets = False
    assert predict("photos/a.png", "red", "blue", "--labels", "out.json", *options).status == 0
    labels = json.loads(Path("out.json").read_text())["annotations"]
    assert [label["category_id"] for label in labels] == classes
