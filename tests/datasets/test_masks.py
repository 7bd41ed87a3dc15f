import csv
import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask

from mmref import MMRefError
from mmref.cli.main import main
from mmref.datasets.dataset import ExpressionDataset
from mmref.datasets.masks import read_mask

from .annotation_files import checked, faults, write_photo, write_refer_set

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

ROW = {"image": "a.png", "text": "cup", "x1": 10, "y1": 20, "x2": 40, "y2": 60}
POLYGON = [10, 20, 40, 20, 40, 60, 10, 60]
TRUTH = np.zeros((96, 160), np.uint8)
TRUTH[20:60, 10:40] = 1
RUNS = {"size": [96, 160], "counts": [980, *[40, 56] * 29, 40, 36 + 120 * 96]}
PADDED = {**RUNS, "counts": [0, 0] * 9000 + RUNS["counts"] + [0]}


def compressed(pixels):
    encoded = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def pixels_of(mask):
    if isinstance(mask, list):
        mask = coco_mask.merge(coco_mask.frPyObjects(mask, 96, 160))
    return coco_mask.decode(mask)


def write_rows(folder, *masks, suffix=".csv", size=(160, 96), **changes):
    write_photo(folder / "a.png", size)
    path, rows = folder / f"table{suffix}", [{**ROW, **changes, "mask": mask} for mask in masks]
    if suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        with path.open("w", newline="") as file:
            table = csv.DictWriter(file, rows[0])
            table.writeheader()
            for row, mask in zip(rows, masks, strict=True):
                cell = json.dumps(mask, indent=0) if isinstance(mask, list | dict) else mask
                table.writerow({**row, "mask": cell})
    return path


def only_mask(path):
    report, [record] = checked(path, photos=True, with_masks=True)
    assert report["faults"] == []
    [mask] = record.masks
    return mask


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize(
    "mask", [[POLYGON], POLYGON, [[1, 2, 3, 4], POLYGON], RUNS, compressed(TRUTH), [RUNS, PADDED]]
)
def test_every_form_gives_the_same_pixels(tmp_path, mask, suffix):
    assert (pixels_of(only_mask(write_rows(tmp_path, None, mask, suffix=suffix))) == TRUTH).all()


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16", "cut-out"])
def test_a_png_of_any_kind_gives_the_same_pixels(tmp_path, mode):
    if mode == "cut-out":
        picture = Image.fromarray(np.dstack([255 - 255 * TRUTH, 255 * TRUTH]))
    else:
        picture = Image.fromarray(TRUTH * (255 if mode == "1" else 1)).convert(mode)
    picture.save(tmp_path / "cup.png")
    assert only_mask(write_rows(tmp_path, "cup.png")) == compressed(TRUTH)


def test_a_large_mask_fits_a_cell(tmp_path):
    mask = compressed(np.random.default_rng(0).random((600, 600)) < 0.5)
    assert len(mask["counts"]) > 2**17
    assert only_mask(write_rows(tmp_path, mask, size=(600, 600), x2=600, y2=600)) == mask


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ("[[10, 20", "cannot be read"),
        ([POLYGON[:-1]], "odd count"),
        ([POLYGON[:4]], "three points"),
        ([[*POLYGON, float("nan"), 1]], "not finite"),
        ([[*POLYGON, 1e12, 1]], "pixels long"),
        ([[x / 160 for x in POLYGON]], "fractions of 1"),
        ([[x + 30 for x in POLYGON]], "lies in its box"),
        ([[x + 500 for x in POLYGON]], "no pixel"),
        (compressed(1 - TRUTH), "lies in its box"),
        (compressed(0 * TRUTH), "no pixel"),
        (compressed(TRUTH.T), "is 96x160 and its photo 160x96"),
        ({**RUNS, "counts": RUNS["counts"][:-1]}, "do not add up"),
        ({**RUNS, "counts": compressed(TRUTH)["counts"] + "5"}, "do not add up"),
        ({**RUNS, "counts": "not a code"}, "compressed form"),
        ({"counts": [1]}, "'size'"),
        ("absent.png", "No such file"),
        ("table.csv", "not a whole PNG"),
        ("small.png", "is 80x48 and its photo 160x96"),
    ],
)
def test_a_bad_mask_is_a_fault_where_masks_are_read(tmp_path, mask, cause):
    write_photo(tmp_path / "small.png", (80, 48))
    path = write_rows(tmp_path, [POLYGON], mask, suffix=".csv")
    [(row, message)] = faults(path, photos=True, with_masks=True).items()
    assert row > 2 and cause in message
    assert faults(path, photos=True) == {}


numbers = st.integers(-5, 200) | st.integers() | st.floats()
junk = st.recursive(st.none() | numbers | st.text("0123Po~", max_size=9), st.lists, max_leaves=12)
runs = st.fixed_dictionaries({"size": st.just([4, 4]) | junk, "counts": junk})


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(junk | runs | st.lists(numbers, min_size=6, max_size=6), st.sampled_from([None, (4, 4)]))
def test_anything_is_a_mask_or_is_refused(written, size):
    try:
        assert read_mask(written, (0, 0, 4, 4), size)
    except MMRefError as error:
        assert "mask" in str(error)


def test_refer_masks_are_read_only_when_they_are_wanted(tmp_path):
    def edit(refs, instances):
        instances["annotations"][0]["segmentation"] = [POLYGON]
        instances["annotations"][1]["segmentation"] = [[1, 2]]

    write_refer_set(tmp_path, "refcoco", "unc", {"val": [7]}, edit=edit)
    assert next(ExpressionDataset(tmp_path, "val").records()).masks == ()
    record = next(ExpressionDataset(tmp_path, "val", with_masks=True).records())
    assert record.masks == ([POLYGON], None)
    steps = [
        {"type": "LoadPhoto"},
        {"type": "LoadAnnotations", "with_mask": True},
        {"type": "FlipPhoto", "probability": 1},
        {"type": "PackExpressions"},
    ]
    sample = ExpressionDataset(tmp_path, "val", pipeline=steps)[0]["data_samples"]
    assert (sample.gt_instances.masks.masks[0] == TRUTH[:, ::-1]).all()


def test_masks_stay_with_their_objects_when_one_is_left_out(tmp_path):
    path = write_rows(tmp_path, [POLYGON], suffix=".jsonl")
    path.write_text(json.dumps({**ROW, "x2": 10}) + "\n" + path.read_text())
    assert checked(path, with_masks=True)[1][0].masks == ([POLYGON],)


def test_the_sheet_is_not_written_over_a_mask(tmp_path):
    Image.fromarray(TRUTH).save(tmp_path / "cup.png")
    path = write_rows(tmp_path, "cup.png")
    assert main(["check", str(path), "--sheet", str(tmp_path / "cup.png")]) != 0
    assert only_mask(path) == compressed(TRUTH)
