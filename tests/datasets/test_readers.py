import json

import pytest
import torch

from mmref import MMRefError
from mmref.datasets.sources import held_out_photo_ids

from .annotation_files import (
    checked,
    coco_name,
    faults,
    mentions,
    write_photo,
    write_refer_files,
    write_refer_set,
    write_table,
)

PHOTO = coco_name(7)
CUP = [10, 20, 40, 60]
EXPECTED = [("val", PHOTO, "left cup", CUP), ("val", PHOTO, "the mug", CUP)]


def test_refer_joins_refs_to_all_single_objects_of_the_photo(tmp_path):
    write_refer_set(tmp_path, "refcoco", "unc", {"val": [7]})
    for data in (tmp_path, tmp_path / "refcoco", tmp_path / "refcoco/refs(unc).p"):
        assert mentions(data, photos=True) == EXPECTED
    [record] = checked(tmp_path)[1]
    assert record.boxes.tolist() == [CUP, [100, 0, 160, 50]]
    assert record.categories == ("cup", "dog")
    assert (record.set_name, record.size, record.image_id) == ("refcoco", (160, 96), 7)


def test_two_refs_can_share_an_object_and_a_crowd_can_be_referred_to(tmp_path):
    def edit(refs, instances):
        refs += [refs[0], {**refs[0], "ann_id": 72}]

    write_refer_set(tmp_path, "refcoco", "unc", {"val": [7]}, edit=edit)
    [record] = checked(tmp_path)[1]
    assert record.first_targets.tolist() == [0, 0, 0, 0, 2, 2]
    assert record.boxes[2].tolist() == [0, 0, 160, 96]


@pytest.mark.parametrize(
    "folder", ["train2014", "images/train2014", "coco/train2014", "../coco/train2014"]
)
def test_photos_are_found_in_the_usual_places(tmp_path, folder):
    write_refer_set(tmp_path / "refer", "refcoco", "unc", {"val": [7]}, photos=folder)
    [record] = checked(tmp_path / "refer", photos=True)[1]
    assert record.image == str((tmp_path / "refer" / folder / PHOTO).resolve())


def test_the_named_folder_of_photos_is_the_only_one_used(tmp_path):
    write_refer_set(tmp_path, "refcoco", "unc", {"val": [7]})
    (tmp_path / "mine").mkdir()
    assert "does not exist" in faults(tmp_path, photos=True, images=tmp_path / "mine")[1]
    write_photo(tmp_path / "mine" / PHOTO)
    assert mentions(tmp_path, photos=True, images=tmp_path / "mine") == EXPECTED


def test_refclef_quirks(tmp_path):
    instances = {
        "images": [{"id": 25, "file_name": "00/images/25.jpg", "width": 160, "height": 96}],
        "annotations": [{"id": "25_1", "image_id": 25, "category_id": 3, "bbox": [10, 20, 30, 40]}],
        "categories": [{"id": 3, "name": "sky"}],
    }
    ref = {"ann_id": "25_1", "image_id": "25", "sentences": [{"sent": "sky"}]}
    write_refer_files(tmp_path / "refclef", "unc", [{**ref, "split": "testAC"}], instances)
    write_refer_files(tmp_path / "refclef", "berkeley", [{**ref, "split": "test"}], instances)
    write_photo(tmp_path / "images/saiapr_tc-12/00/images/25.jpg", format="GIF")
    assert mentions(tmp_path, photos=True) == [
        (split, "25.jpg", "sky", CUP) for split in ("testA", "testC")
    ]
    assert mentions(tmp_path, scheme="berkeley") == [("test", "25.jpg", "sky", CUP)]


def test_wrong_schemes_and_sets_list_the_choices(tmp_path):
    write_refer_set(tmp_path, "refcocog", "google", {"train": [7]})
    write_refer_set(tmp_path, "refcocog", "umd", {"val": [7]})
    assert mentions(tmp_path) == EXPECTED
    assert mentions(tmp_path / "refcocog", sets=["refcoco"]) == EXPECTED
    with pytest.raises(MMRefError, match="one of: google, umd"):
        checked(tmp_path, scheme="unc")
    with pytest.raises(MMRefError, match=r"no set 'refcoco'\. Its sets are: refcocog"):
        checked(tmp_path, sets=["refcoco"])
    with pytest.raises(MMRefError, match="holds no refer set"):
        checked(tmp_path / "images")


def test_faulty_refs_are_reported_and_an_empty_bystander_is_only_noted(tmp_path):
    def edit(refs, instances):
        refs += [{**refs[0], "ann_id": 5}, {**refs[0], "image_id": 5}, {"split": "val"}]
        instances["annotations"][1]["bbox"] = [5, 5, 9, 0]

    write_refer_set(tmp_path, "refcoco", "unc", {"val": [7]}, edit=edit)
    found = faults(tmp_path)
    assert [found[row][:12] for row in found] == ["Object 5 of ", "Photo 5 is n", "The entry ha"]
    report, [record] = checked(tmp_path)
    assert record.boxes.tolist() == [CUP]
    assert "zero height" in report["notes"][0]["message"]


def test_held_out_ids_come_from_the_coco_sets_alone(tmp_path):
    write_refer_set(tmp_path, "refcoco", "unc", {"train": [1], "val": [2], "testB": [3]}, None)
    write_refer_set(tmp_path, "refcocog", "umd", {"train": [2], "test": [4]}, None)
    write_refer_set(tmp_path, "refclef", "unc", {"val": [5]}, None)
    assert held_out_photo_ids(tmp_path) == {2, 3, 4}


def test_mdetr(tmp_path):
    captions = ["left cup", "the mug"]
    photo = {"file_name": PHOTO, "width": "160", "height": "96", "original_id": 7}
    content = {
        "images": [{**photo, "id": index, "caption": text} for index, text in enumerate(captions)],
        "annotations": [
            {"image_id": i, "bbox": [10, 20, 30, 40], "category_id": 4} for i in (1, 0)
        ],
        "categories": [{"id": 4, "name": "cup"}],
    }
    report, [record] = checked(write_table(tmp_path, json.dumps(content), name="finetune_val.json"))
    assert (record.split, record.size, record.image_id) == ("val", (160, 96), 7)
    assert (record.texts, record.categories) == (("left cup", "the mug"), ("cup",))
    assert record.boxes.tolist() == [CUP]
    assert report["faults"] == []


@pytest.mark.parametrize("name", ["refcoco_val_vg.json", "val.jsonl"])
def test_odvg(tmp_path, name):
    regions = [{"phrase": "left cup", "bbox": CUP}, {"phrase": ["the mug"], "bbox": [CUP]}]
    photo = {"filename": PHOTO, "width": 160, "height": 96}
    lines = [json.dumps({**photo, "grounding": {"regions": [region]}}) for region in regions]
    write_photo(tmp_path / "images" / PHOTO)
    assert mentions(write_table(tmp_path, *lines, name=name), photos=True) == EXPECTED


def test_minigpt4(tmp_path):
    entry = {"img_id": f"{PHOTO[:-4]}_70", "bbox": [10, 20, 30, 40], "width": 160, "height": 96}
    entries = [{**entry, "sents": text} for text in ("left cup", "the mug")]
    assert mentions(write_table(tmp_path, json.dumps(entries), name="g_val.json")) == EXPECTED


def test_transvg_boxes_take_their_collections_form(tmp_path):
    rows = [(PHOTO, "70.pth", [10, 20, 30, 40], text, []) for text in ("left cup", "the mug")]
    torch.save(rows, tmp_path / "unc_val.pth", _use_new_zipfile_serialization=False)
    assert mentions(tmp_path / "unc_val.pth") == EXPECTED

    torch.save([("9739.jpg", "9739_7.pth", CUP, "bag", [])], tmp_path / "renamed.pth")
    write_photo(tmp_path / "saiapr_tc-12/09/images/9739.jpg")
    assert mentions(tmp_path / "renamed.pth", photos=True) == [("", "9739.jpg", "bag", CUP)]

    torch.save([("mine.jpg", "", CUP, "bag", [])], tmp_path / "mine.pth")
    assert "form of its box is unknown" in faults(tmp_path / "mine.pth")[1]
