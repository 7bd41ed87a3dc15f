import json
from pathlib import Path

import pytest
from mmdet.registry import DATASETS
from PIL import Image

from mmref import MMRefError
from mmref.datasets import dataset as dataset_module
from mmref.datasets import validation
from mmref.datasets.coco import CocoWithoutHeldOut
from mmref.datasets.dataset import ExpressionDataset, MissingSplitError
from mmref.datasets.readers import refer

from .annotation_files import HEADER, coco_name, write_photo, write_refer_set, write_table


@pytest.fixture
def root(tmp_path):
    splits = {"train": [1, 2, 3], "val": [4], "testA": [5], "testB": [6]}
    write_refer_set(tmp_path, "refcoco", "unc", splits)
    write_refer_set(tmp_path, "refcocog", "google", {"train": [1, 2], "val": [2]})
    write_refer_set(tmp_path, "refcocog", "umd", {"train": [1, 5], "val": [2], "test": [7]})
    return tmp_path


@pytest.fixture
def log(monkeypatch):
    lines = []
    monkeypatch.setattr(dataset_module, "print_log", lambda line, **_: lines.append(line))
    return lines


def ids(*args, **options):
    return [record.image_id for record in ExpressionDataset(*args, **options).records()]


def names(path, split, **options):
    dataset = ExpressionDataset(path, split, check_photos=False, **options)
    return {Path(record.image).name for record in dataset.records()}


def test_a_sample_is_one_photo_with_labels(root):
    dataset = DATASETS.build(
        {"type": "ExpressionDataset", "path": str(root), "split": "train", "sets": ["refcoco"]}
    )
    assert dataset.metainfo["classes"] == ("cup", "dog")
    assert len(dataset) == 3
    sample = dataset[-3]
    assert (sample["sample_idx"], sample["gt_bboxes_labels"].tolist()) == (0, [0, 1])
    assert sample["record"].texts == ("left cup", "the mug")
    assert dataset.data_list == []  # Only the serialised form is kept.


def test_a_dropped_sample_is_an_error_and_is_not_replaced(root):
    dataset = ExpressionDataset(root, "train", pipeline=[lambda s: s if s["sample_idx"] else None])
    with pytest.raises(Exception, match="None"):
        dataset[0]


@pytest.mark.parametrize(
    ("split", "expected"),
    [(None, [4, 2]), ("all", [4, 5, 6, 2, 7]), ("testa", [5]), (["testB", "test"], [6, 7])],
)
def test_splits_of_several_sets(root, split, expected):
    assert ids(root, split) == expected


def test_a_missing_split_lists_the_choices(root):
    with pytest.raises(MissingSplitError, match="'test': refcoco has train, val, testA, testB"):
        ExpressionDataset(root / "refcoco", "test")


def test_joint_training_leaves_out_what_any_set_holds_out(root, log):
    assert ids(root, "train", training=True) == [1, 3]  # The sets share photo 1's sample.
    assert "Left out 2 training photos" in log[0]
    assert ids(root, "train") == [1, 2, 3, 1, 5]


def test_a_held_out_coco_photo_is_known_in_another_folder(root):
    for number in (4, 9):
        write_photo(root / "copies" / coco_name(number))
    rows = [f"copies/{coco_name(number)},cup,1,2,30,40,train" for number in (4, 9)]
    table = write_table(root, f"{HEADER},split", *rows)
    kept = names([root / "refcoco", table], "train", training=True)
    assert kept == {coco_name(number) for number in (1, 2, 3, 9)}


def test_one_sets_own_overlap_is_kept_and_logged(root, log):
    assert ids(root / "refcocog", "train", scheme="google", training=True) == [1, 2]
    assert "1 training photos of refcocog are also in its held-out" in log[0]


def test_a_table_without_splits_holds_out_a_seeded_share(tmp_path):
    rows = [f"{number}.png,cup,1,2,30,40" for number in range(30)] + ["textless.png,,1,2,30,40"]
    path = write_table(tmp_path, HEADER, *rows)
    train, val = names(path, "train"), names(path, "val")
    assert (len(train), len(val), len(train | val)) == (27, 3, 30)
    assert names(path, None) == names(path, "all") == train | val
    assert names(write_table(tmp_path, HEADER, *rows[::-1], name="turned.csv"), "val") == val
    assert names(path, "val", seed=1) != val
    assert len(names(path, None, max_photos=5)) == 5
    assert names(path, None, max_photos=5) < names(path, None, max_photos=9)


@pytest.mark.parametrize(
    "lines", [(HEADER, "a.png,cup,1,2,30,40"), (f"{HEADER},split", "a.png,cup,1,2,30,40,train")]
)
def test_data_with_nothing_to_hold_out_still_trains_and_scores(tmp_path, lines):
    path = write_table(tmp_path, *lines)
    assert names(path, "train", training=True) == names(path, None) == {"a.png"}
    with pytest.raises(MissingSplitError, match="table has train"):
        names(path, "val")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a.png,?!,1,2,30,40", "'\\?!' has no words"),
        ("a.png,cup,1,,30,40", "y1 is missing"),
        ("a.png,cup,200,2,230,40", "wholly outside"),
        ("b.png,cup,1,2,30,40", "b.png does not exist"),
    ],
)
def test_faults_stop_loading_only_in_the_split_that_is_loaded(tmp_path, row, cause):
    write_photo(tmp_path / "a.png")
    path = write_table(tmp_path, f"{HEADER},split", "a.png,cup,1,2,30,40,train", f"{row},val")
    assert len(ExpressionDataset(path, "train", training=True)) == 1
    with pytest.raises(MMRefError, match=f"table.csv, row 3: .*{cause}.*\n`mmref check"):
        ExpressionDataset(path, "val")


def test_a_release_may_have_a_few_unusable_sentences_but_not_many(tmp_path, log):
    def edit(refs, instances):
        refs[0]["sentences"] = [{"sent": "?!"}, {"sent": "cup"}]

    write_refer_set(tmp_path, "large", "unc", {"val": range(150)}, None, edit)
    dataset = ExpressionDataset(tmp_path / "large", "val", check_photos=False)
    assert sum(len(record.texts) for record in dataset.records()) == 299
    assert "Left out 1 unusable" in log[0] and "row 1: The expression '?!'" in log[0]
    write_refer_set(tmp_path, "small", "unc", {"val": range(9)}, None, edit)
    with pytest.raises(MMRefError, match="no words"):
        ExpressionDataset(tmp_path / "small", "val", check_photos=False)


def test_an_annotated_size_that_ignores_exif_rotation_is_refused(root):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_photo(root / "images/mscoco/images/train2014" / coco_name(4), exif=exif)
    with pytest.raises(MMRefError, match=r"is 96x160, but is annotated as 160x96.*EXIF"):
        ExpressionDataset(root, "val")


def test_a_missing_photo_is_found_even_if_its_header_is_not_sampled(root, monkeypatch):
    monkeypatch.setattr(validation, "SAMPLED_HEADERS", 1)
    (root / "images/mscoco/images/train2014" / coco_name(3)).unlink()
    with pytest.raises(MMRefError, match=r"row 3: .*does not exist"):
        ExpressionDataset(root, "train")


def test_files_are_parsed_once_until_they_change(root, monkeypatch):
    reads, load_refs = [], refer.load_refs
    monkeypatch.setattr(refer, "load_refs", lambda file: reads.append(file) or load_refs(file))
    assert (ids(root / "refcoco", "train"), ids(root / "refcoco", "val")) == ([1, 2, 3], [4])
    assert len(reads) == 1
    write_refer_set(root, "refcoco", "unc", {"val": [9]})
    assert ids(root / "refcoco", "val") == [9]


def test_coco_for_pretraining_needs_all_three_sets_and_drops_their_held_out_photos(root):
    photos = [{"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 64} for n in range(1, 10)]
    coco = {"images": photos, "annotations": [], "categories": [{"id": 1, "name": "cup"}]}
    options = {"ann_file": str(write_table(root, json.dumps(coco), name="coco.json"))}
    options |= {"data_prefix": {"img": ""}, "refer_root": root}
    with pytest.raises(MMRefError, match=r"no set 'refcoco\+'"):
        CocoWithoutHeldOut(**options)
    write_refer_set(root, "refcoco+", "unc", {"val": [8]})
    assert [photo["img_id"] for photo in CocoWithoutHeldOut(**options)] == [1, 3, 9]


def test_sets_that_share_a_sample_keep_all_their_expressions(root):
    def mentions_of_first_photo(training):
        records = ExpressionDataset(root, "train", training=training).records()
        return [
            (text, record.boxes[target].tolist())
            for record in records
            if record.image_id == 1
            for text, target in zip(record.texts, record.first_targets, strict=True)
        ]

    assert mentions_of_first_photo(True) == mentions_of_first_photo(False)


def test_further_data_can_hold_photos_out(root):
    options = {"sets": ["refcoco"], "training": True}
    assert ids(root, "train", **options) == [1, 2, 3]
    assert ids(root, "train", **options, held_out_by=[root]) == [1, 3]
