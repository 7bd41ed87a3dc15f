import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmref.datasets.dataset import ExpressionDataset
from mmref.datasets.training_photos import TrainingPhotos
from mmref.evaluation.metric import GroundingMetric

from .annotation_files import HEADER, checked, mentions, write_refer_set, write_table


def records(*args, **options):
    return list(ExpressionDataset(*args, **options).records())


def stems(*args, **options):
    return {Path(record.image).stem for record in records(*args, **options)}


def photos(folder, prefix, count):
    """Files of one size, so that only their bytes tell them apart."""
    for number in range(count):
        Image.new("L", (50, 50), number).save(folder / f"{prefix}{number}.bmp")
    return [f"{prefix}{number}.bmp,cup,1,2,30,40" for number in range(count)]


def test_an_automatic_split_keeps_copies_together(tmp_path):
    path = write_table(tmp_path, HEADER, *photos(tmp_path, "a", 20), *photos(tmp_path, "b", 20))
    train, val = ({stem[1:] for stem in stems(path, split)} for split in ("train", "val"))
    assert (len(train), len(val), len(train | val)) == (18, 2, 20)


def test_an_automatic_split_without_copies_never_changes(tmp_path):
    assert stems(write_table(tmp_path, HEADER, *photos(tmp_path, "a", 20)), "val") == {"a4", "a2"}


def test_a_copy_of_a_held_out_photo_is_reported_and_not_trained_on(tmp_path):
    rows = [f"{row},train" for row in photos(tmp_path, "a", 3)]
    path = write_table(tmp_path, f"{HEADER},split", *rows, f"{photos(tmp_path, 'b', 1)[0]},val")
    held_out, copy = (note["message"] for note in checked(path, photos=True)[0]["notes"])
    assert "1 of the training photos" in held_out
    assert "a0.bmp is the same photo as" in copy
    assert stems(path, "train", training=True) == {"a1", "a2"}


def test_a_scheme_that_shares_photos_is_scored_whole_only_after_training_on_it(tmp_path):
    write_refer_set(tmp_path, "refcocog", "google", {"train": [1, 2], "val": [2, 3]}, None)
    write_refer_set(tmp_path, "refcocog", "umd", {"train": [1, 2], "val": [3]}, None)
    val = records(tmp_path, "val", scheme="google", check_photos=False)
    for scheme, kept in (("google", [0, 1]), ("umd", [1])):
        train = records(tmp_path, "train", scheme=scheme, training=True, check_photos=False)
        assert TrainingPhotos().including(train).choose(val, "val")[0] == kept


def test_odvg_made_from_refcoco_gives_whole_expressions(tmp_path):
    def entry(*regions):
        grounding = {"caption": "cup under the shelf", "regions": regions}
        return json.dumps({"filename": "a.jpg", "grounding": grounding})

    cup = {"bbox": [1, 2, 30, 40], "phrase": "cup", "tokens_positive": [[0, 3]]}
    shelf = {"bbox": [5, 2, 90, 20], "phrase": "shelf", "tokens_positive": [[14, 19]]}
    path = write_table(tmp_path, entry(cup), entry(cup, shelf), name="vg.jsonl")
    assert [text for _, _, text, _ in mentions(path)] == ["cup under the shelf", "cup", "shelf"]


def score_perfectly(found, **options):
    metric = GroundingMetric(**options)
    for record in found:
        count = len(record.texts)
        answers = {"bboxes": record.boxes[record.first_targets], "picks": record.first_targets}
        answers |= {"scores": np.ones(count), "unknown_words": [[]] * count}
        answers["objects"] = [[]] * count
        metric.process(None, [{"record": record, "pred_instances": answers}])
    return metric.compute_metrics(metric.results)


def test_unusable_expressions_of_a_published_file_are_misses(tmp_path):
    def edit(refs, instances):
        refs[0]["sentences"][0] = {"sent": "?!"}
        refs[1]["ann_id"] = -1
        instances["annotations"][6]["bbox"] = [10, 20, 0, 0]

    write_refer_set(tmp_path, "refcoco", "unc", {"val": range(1, 501)}, None, edit)
    found = records(tmp_path, "val", check_photos=False)
    figures = score_perfectly(found, report_file=tmp_path / "report.html")
    assert (figures["expressions"], figures["unusable_expressions"]) == (1000, 5)
    assert figures["precision@0.5"] == figures["accuracy"] == pytest.approx(0.995)
    assert "99.5%" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("text", "name"), [("jug", "accuracy_among_mentioned"), ("", "accuracy")])
def test_choosing_among_mentioned_objects_alone_is_named_apart(tmp_path, text, name):
    path = write_table(tmp_path, HEADER, *photos(tmp_path, "a", 2), f"a0.bmp,{text},5,5,20,20")
    figures = score_perfectly(records(path, None))
    assert [key for key in figures if key.startswith("accuracy")] == [name]
    assert figures["candidates_per_photo"] == 1.5
