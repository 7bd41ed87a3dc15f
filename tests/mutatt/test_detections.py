import json

import numpy as np
import pytest

from mmref.datasets.detections import DetectionsFile
from mmref.structures.records import Record
from mmref.utils.errors import MMRefError

ENTRY = {"image_id": 7, "bbox": [10, 20, 30, 40], "category_id": 1, "score": 0.9}


def record(image="/data/photos/a.jpg", image_id=7):
    return Record(image, np.zeros((1, 4)), ("",), ("cup",), np.zeros(1), image_id=image_id)


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "boxes.json").write_text(json.dumps(content))
        return DetectionsFile(tmp_path / "boxes.json")

    return read


@pytest.mark.parametrize(
    "entry",
    [
        ENTRY,
        {"det_id": 0, "image_id": 7, "box": [10, 20, 30, 40], "category_id": 1, "score": 0.9},
        {"image_id": "007", "bbox": ["10", "20.0", 30, 40], "category_id": 1.0, "score": "0.9"},
    ],
)
def test_both_formats_give_corners(read, entry):
    boxes, categories = read([entry]).candidates(record())
    assert (boxes.tolist(), categories) == ([[10, 20, 40, 60]], ["1"])


@pytest.mark.parametrize(
    ("image", "name"),
    [
        ("/data/photos/a.jpg", "a"),
        ("/data/photos/a.jpg", "a.jpg"),
        ("/data/photos/a.jpg", "photos\\a.jpg"),
        ("/data/COCO_train2014_000000000012.jpg", 12),
    ],
)
def test_photos_without_ids_go_by_name(read, image, name):
    assert read([{**ENTRY, "image_id": name}]).count_unlisted([record(image, None)]) == 0


@pytest.mark.parametrize(
    ("scores", "kept"), [([0.9, 0.65, 0.64], "01"), ([0.2, 0.4, 0.35, 0.34], "12"), ([0.0], "0")]
)
def test_the_score_rule(read, scores, kept):
    entries = [{**ENTRY, "category_id": i, "score": score} for i, score in enumerate(scores)]
    assert read(entries).candidates(record())[1] == list(kept)


def test_an_unlisted_photo_has_no_candidate_but_a_wholly_foreign_file_is_refused(read):
    detections, other = read([ENTRY]), record(image_id=8)
    assert detections.candidates(other)[0].shape == (0, 4)
    assert detections.count_unlisted([record(), other]) == 1
    with pytest.raises(MMRefError, match=r"none of the photos.*'7'.*'8'"):
        detections.count_unlisted([other])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, 3]}, "not four numbers"),
        ({"bbox": None}, "bbox is missing"),
        ({"bbox": [1, 2, -3, 4]}, "negative size"),
        ({"bbox": [1, 2, float("nan"), 4]}, "not a finite number"),
        ({"score": 90}, "not from 0 to 1"),
        ({"image_id": None}, "image_id is missing"),
        ({"category_id": [1]}, "not a number or a name"),
    ],
)
def test_a_faulty_entry_is_named(read, change, message):
    with pytest.raises(MMRefError, match=rf"Detection 2 of .*boxes\.json.*{message}"):
        read([ENTRY, {**ENTRY, **change}])


def test_other_files_are_refused(read):
    with pytest.raises(MMRefError, match="not a detections file"):
        read({"annotations": [ENTRY]})
    with pytest.raises(MMRefError, match="gt, det or a file"):
        DetectionsFile("dets")
