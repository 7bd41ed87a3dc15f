"""Expressions with no target or several, in every format that can hold them."""

import json

import pytest

from mmref.cli.main import main
from mmref.datasets.dataset import ExpressionDataset

from .annotation_files import (
    HEADER,
    checked,
    coco_name,
    faults,
    meanings,
    write_photo,
    write_refer_set,
    write_table,
)

COLUMNS = f"{HEADER},targets"
LEFT, RIGHT, MIDDLE = "10,20,40,60", "100,20,140,60", "60,20,90,60"
PHOTO = {"file_name": "a.png", "width": 160, "height": 96}


def write_json(folder, content, name="val.json"):
    folder.mkdir(exist_ok=True)
    return write_table(folder, json.dumps(content), name=name)


def annotation(photo, left, **more):
    return {"image_id": photo, "bbox": [left, 20, 10, 10], **more}


def test_a_tables_rows_are_joined_wherever_they_stand(tmp_path):
    cups = f"a.png,cups,{LEFT},2", f"a.png,cups,{RIGHT},2.0"
    rows = cups[0], "a.png,dog,,,,,0", f"a.png,cup,{LEFT},", cups[1], f"a.png,cup,{RIGHT},1", *cups
    assert meanings(write_table(tmp_path, COLUMNS, *rows, "b.png,cups,,,,,0")) == [
        ("cups", [10, 100]),
        ("dog", []),
        ("cup", [10]),
        ("cup", [100]),
        ("cups", [10, 100]),
        ("cups", []),
    ]


def test_rows_that_look_alike_are_joined(tmp_path):
    rows = f"a.png,caf\u00e9 cups,{LEFT},2", f"a.png,cafe\u0301\u00a0cups,{RIGHT},2"
    assert meanings(write_table(tmp_path, COLUMNS, *rows)) == [("caf\u00e9 cups", [10, 100])]


def test_without_the_column_equal_texts_stay_apart(tmp_path):
    path = write_table(tmp_path, HEADER, f"a.png,cup,{LEFT}", f"a.png,cup,{RIGHT}")
    assert meanings(path) == [("cup", [10]), ("cup", [100])]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([f"{LEFT},2"], "1 row and 1 box"),
        ([f"{LEFT},2", f"{LEFT},2"], "2 rows and 1 box"),
        ([f"{LEFT},2", f"{RIGHT},2", f"{MIDDLE},2"], "3 rows and 3 boxes"),
        ([f"{LEFT},2", f"{RIGHT},2", f"{LEFT},2"], "3 rows and 2 boxes"),
        ([f"{LEFT},2", f"{RIGHT},2", f"{MIDDLE},"], "Make them agree"),
        ([f"{LEFT},2", f"{RIGHT},3"], "Make them agree"),
        ([",,,,0", f"{LEFT},1"], "Make them agree"),
        ([f"{LEFT},0"], "the row has a box"),
        ([",,,,1"], "x1 is missing"),
        *(([f"{LEFT},{cell}"], "Give the number") for cell in ("-1", "1.5", "two", "True")),
    ],
)
def test_a_count_that_does_not_match_is_a_fault(tmp_path, rows, cause):
    found = faults(write_table(tmp_path, COLUMNS, *(f"a.png,cups,{row}" for row in rows)))
    assert list(found) == [2]
    assert cause in found[2]


def test_a_set_with_a_faulty_box_is_not_kept_in_part(tmp_path):
    rows = f"a.png,cups,{LEFT},2", "a.png,cups,5,5,5,9,2", f"a.png,cup,{LEFT},"
    _, [record] = checked(write_table(tmp_path, COLUMNS, *rows))
    assert (record.texts, record.unusable) == (("cup",), ("cups",))


LOAD, PACK = {"type": "LoadPhoto"}, {"type": "PackExpressions"}
STOCK = [
    {"type": "LoadImageFromFile"},
    {"type": "LoadAnnotations", "with_mask": True},
    {"type": "RandomFlip", "prob": 1.0},
    {"type": "Resize", "scale": (80, 48)},
    {"type": "RandomCrop", "crop_size": (40, 40), "allow_negative_crop": True},
    {"type": "YOLOXHSVRandomAug"},
]


@pytest.mark.parametrize(
    "steps",
    [
        [LOAD, {"type": "FlipPhoto", "probability": 1}, {"type": "ShiftAndScale"}],
        [{"type": "PlaceLayout"}],
        STOCK,
    ],
)
def test_a_photo_with_no_object_goes_through_a_pipeline(tmp_path, steps):
    write_photo(tmp_path / "a.png")
    path = write_json(tmp_path, [{"image": "a.png", "text": "dog", "targets": 0}])
    options = {"pipeline": [*steps, PACK], "frame": {"size": 64}, "check_photos": False}
    sample = ExpressionDataset(path, "train", training=True, **options)[0]["data_samples"]
    assert sample.gt_instances.bboxes.shape == (0, 4)
    assert (sample.expressions.texts, sample.expressions.targets.shape) == (["dog"], (1, 0))


def test_check_counts_and_draws_sets(tmp_path, capsys):
    for name in "ab":
        write_photo(tmp_path / f"{name}.png")
    rows = f"a.png,cups,{LEFT},2", f"a.png,cups,{RIGHT},2", "a.png,dog,,,,,0", "b.png,dog,,,,,0"
    path = write_table(tmp_path, COLUMNS, *rows)
    assert main(["check", str(path), "--json", "--sheet", str(tmp_path / "sheet.png")]) == 0
    counts = json.loads(capsys.readouterr().out)["splits"]["all"]
    keys = "photos", "expressions", "no_target", "multi_target"
    assert [counts[key] for key in keys] == [2, 3, 2, 1]
    assert (tmp_path / "sheet.png").exists()


def test_grefcoco_is_found_in_a_root(tmp_path):
    write_refer_set(tmp_path, "grefcoco", "unc", {"val": [7]})
    (tmp_path / "grefcoco/refs(unc).p").unlink()
    refs = [
        {"ann_id": ids, "no_target": ids == [-1], "sentences": [{"sent": text}]}
        for text, ids in {"both": [70, 71], "cat": [-1], "cup": [70], "dog": 71}.items()
    ]
    refs = [{**ref, "image_id": 7, "split": "val"} for ref in refs]
    file = write_json(tmp_path / "grefcoco", refs, "grefs(unc).json")
    expected = [("both", [10, 100]), ("cat", []), ("cup", [10]), ("dog", [100])]
    for data in (tmp_path, file.parent, file):
        assert meanings(data, photos=True) == expected
        assert [(x.set_name, x.image_id) for x in checked(data)[1]] == [("grefcoco", 7)]
    write_refer_set(tmp_path, "refcoco", "unc", {"train": [7, 8]})
    [record] = ExpressionDataset(tmp_path, "train", training=True).records()
    assert record.image.endswith(coco_name(8))


def test_mdetr_captions_with_several_boxes_phrases_or_none(tmp_path):
    captions = ["the two cups", "a cat", "a dog", "Two men carry a red box"]
    content = {
        "images": [{**PHOTO, "id": index, "caption": text} for index, text in enumerate(captions)],
        "annotations": [
            *(annotation(0, left, tokens_positive=[[8, 12]]) for left in (10, 30)),
            {"image_id": 1, "bbox": [0, 0, 0, 0], "category_id": -1, "empty": True},
            annotation(3, 90, tokens_positive=[[20, 23], [14, 15], [16, 19]]),
            *(annotation(3, left, tokens_positive=[[0, 7]]) for left in (50, 70)),
        ],
    }
    assert meanings(write_json(tmp_path, content)) == [
        ("the two cups", [10, 30]),
        ("a cat", []),
        ("a dog", []),
        ("Two men", [50, 70]),
        ("a red box", [90]),
    ]
    content["annotations"][-1]["tokens_positive"] = [[40, 45]]
    assert "[40, 45] is not in" in faults(write_json(tmp_path, content))[4]


def test_odvg_phrases_with_several_boxes_or_none(tmp_path):
    one, two = [10, 20, 40, 60], [100, 20, 140, 60]
    groundings = [
        {"regions": [{"phrase": "cups", "bbox": [one, two]}, {"phrase": "cat", "bbox": []}]},
        {"regions": [{"phrase": "mug", "bbox": box} for box in (one, two)]},
        {"regions": [{"phrase": "jug", "bbox": x, "tokens_positive": [x[:2]]} for x in (one, two)]},
        {"caption": "a dog", "regions": []},
    ]
    lines = [json.dumps({"filename": "a.png", "grounding": x}) for x in groundings]
    assert meanings(write_table(tmp_path, *lines, name="val.json")) == [
        ("cups", [10, 100]),
        ("cat", []),
        ("mug", [10, 100]),
        ("jug", [10]),
        ("jug", [100]),
        ("a dog", []),
    ]


def detection_file(photos, annotations):
    names = ["cup", "dog", "person", "mug", "bed", "never labelled"]
    return {
        "images": [{**PHOTO, "id": n, "file_name": f"{n}.png", **x} for n, x in enumerate(photos)],
        "annotations": annotations,
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
    }


def test_a_detection_files_categories_are_its_texts(tmp_path):
    objects = [(0, 10, 0), (0, 30, 0), (0, 30, 3), (0, 50, 2), (1, 10, 1), (1, 30, 4)]
    annotations = [annotation(photo, left, category_id=kind) for photo, left, kind in objects]
    annotations.append(annotation(0, 70, category_id=2, iscrowd=1))
    content = detection_file([{}, {}, {}], annotations)
    path = write_json(tmp_path / "annotations", content, "instances_val2017.json")
    for number in range(3):
        write_photo(tmp_path / f"val2017/{number}.png")
    found = meanings(path, photos=True)
    assert dict(found[:4]) == {"cup": [10, 30], "mug": [30], "dog": [], "bed": []}
    assert dict(found[4:9]) == {"dog": [10], "bed": [30], "cup": [], "person": [], "mug": []}
    crowded, _, empty = checked(path)[1]
    assert (crowded.split, crowded.categories) == ("val", ("cup", "cup", "person"))
    assert empty.targets.shape == (3, 0)
    content["images"].reverse()
    assert checked(write_json(tmp_path, content))[1][0].texts == empty.texts


def test_a_detection_file_may_say_what_was_looked_for(tmp_path):
    photo = {"neg_category_ids": [4], "not_exhaustive_category_ids": [1]}
    content = detection_file([photo], [annotation(0, 10 + n, category_id=n) for n in (0, 1)])
    path = write_json(tmp_path / "valid", content, "_annotations.coco.json")
    assert meanings(path) == [("cup", [10]), ("bed", [])]
    assert list(checked(path)[0]["splits"]) == ["val"]
