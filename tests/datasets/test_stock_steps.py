"""MMDetection's transforms in mmref's pipelines. The scenes' own language says what is true."""

import colorsys
import random
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from mmref import MMRefError
from mmref.datasets.dataset import RecordDataset, SkippedSampleError
from mmref.datasets.scenes import language
from mmref.datasets.scenes.generator import COLOURS, arrange, paint
from mmref.structures.records import Record

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

FRAME = {"size": 128}


def step(name, **options):
    return {"type": name, **options}


LOAD, FIT, PACK = step("LoadPhoto"), step("FitPhoto"), step("PackExpressions")
STOCK_LOAD = [step("LoadImageFromFile"), step("LoadAnnotations", with_mask=True)]
FLIP, CROP = step("RandomFlip", prob=1.0), step("RandomCrop", crop_size=(100, 100))
ERASE = step("RandomErasing", n_patches=2, ratio=(0.1, 0.3))
STEPS = {
    "flip": [FLIP],
    "any flip": [step("RandomFlip", prob=0.9, direction=["horizontal", "vertical", "diagonal"])],
    "crop": [CROP],
    "crop to masks": [step("RandomCrop", crop_size=(100, 100), recompute_bbox=True)],
    "ssd": [step("Expand", ratio_range=(1, 1.5)), step("MinIoURandomCrop", min_crop_size=0.7)],
    "jitter": [
        step("RandomResize", scale=(128, 128), ratio_range=(0.8, 1.3), keep_ratio=True),
        step("RandomCrop", crop_size=(128, 128)),
        step("FilterAnnotations", min_gt_bbox_wh=(8, 8)),
        step("Pad", size=(128, 128)),
    ],
    "sizes": [step("RandomChoiceResize", scales=[(96, 96), (160, 160)])],
    "affine": [step("RandomAffine", scaling_ratio_range=(0.8, 1.2))],
    "shift": [step("RandomShift", prob=1.0)],
    "rotate": [step("Rotate", max_mag=60.0)],
    "shear": [step("ShearX"), step("TranslateY")],
    "distort": [step("PhotoMetricDistortion")],
    "colours": [
        step("RandomChoice", transforms=[[step(x)] for x in ("Invert", "Color", "Sharpness")])
    ],
    "erase": [ERASE, step("CutOut", n_holes=2, cutout_shape=(20, 20))],
    "mixed": [step("FlipPhoto"), CROP, FIT, FLIP, step("FlipPhoto")],
    "nested": [step("RandomChoice", transforms=[[ERASE, step("RandomShift")], [FIT, FLIP]])],
}


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    """Each scene's shapes and record. An object's mask is its box."""
    folder, scenes = tmp_path_factory.mktemp("painted"), []
    for number in range(20):
        rng = random.Random(number)
        shapes = arrange(rng)
        paint(shapes, rng).save(path := folder / f"{number}.png")
        texts, meant = zip(*language.describe(shapes, 6, rng), strict=True)
        boxes = [shape.box for shape in shapes]
        masks = tuple([[a, b, c, b, c, d, a, d]] for a, b, c, d in boxes)
        forms, targets = tuple(x.form for x in shapes), np.array(list(map(shapes.index, meant)))
        record = Record(str(path), np.float32(boxes), forms, texts, targets, masks=masks)
        scenes.append((shapes, record))
    return scenes


def through(record, *steps, seed=0):
    np.random.seed(seed)
    packed = RecordDataset([record], steps, FRAME)[0]
    return packed["inputs"].numpy(), packed["data_samples"]


def colour_name(pixel):
    hue, saturation, value = colorsys.rgb_to_hsv(*pixel / 255)
    if saturation < 0.25:
        return "white" if value > 0.6 else "grey"
    hues = {x: colorsys.rgb_to_hsv(*COLOURS[x])[0] for x in COLOURS if x != "white"}
    return min(hues, key=lambda name: abs((hues[name] - hue + 0.5) % 1 - 0.5))


@pytest.mark.parametrize("name", STEPS)
def test_expressions_stay_true_of_their_rows(name, painted, monkeypatch):
    monkeypatch.setattr(language, "MARGIN", 1e-6)
    kept = 0
    for seed, (shapes, record) in enumerate(painted):
        try:
            canvas, sample = through(record, *STOCK_LOAD, *STEPS[name], PACK, seed=seed)
        except SkippedSampleError:
            continue
        assert (canvas.shape, canvas.dtype) == ((128, 128, 3), np.uint8)
        objects, now = sample.gt_instances, []
        rows = zip(objects.bboxes.numpy(), objects.masks.masks, sample.record.boxes, strict=True)
        for box, mask, original in rows:
            shape = next(x for x in shapes if x.box == tuple(original))
            if name in ("distort", "colours"):
                x, y = map(int, shape.centre)
                shape = replace(shape, colour=colour_name(canvas[y, x]))
            now.append((replace(shape, box=tuple(box)), mask))
        assert sample.record.categories == tuple(shape.form for shape, _ in now)
        assert (sample.record.targets == sample.expressions.targets.numpy()).all()
        assert len(sample.record.texts) + len(sample.record.unusable) == len(record.texts)

        truths = language.describe([shape for shape, _ in now], 10**4, random.Random(0))
        for text, row in zip(sample.expressions.texts, sample.record.first_targets, strict=True):
            shape, mask = now[row]
            assert (text, shape) in truths
            x, y = map(int, shape.centre)
            if name not in ("erase", "nested"):
                assert mask[y, x]
                assert colour_name(canvas[y, x]) == shape.colour
            kept += 1
    total = sum(len(record.texts) for _, record in painted)
    assert kept >= total * (1 if name in ("flip", "sizes") else 0.1)


@pytest.mark.parametrize(
    "steps",
    [
        [step("Resize", scale=(90, 50))],
        [step("Resize", scale=(64, 64), keep_ratio=True), step("Pad", size=(128, 100)), FLIP],
        [FIT, FLIP],
        [step("FlipPhoto", probability=1), FIT],
        [step("Expand", prob=1.0), step("RandomFlip", prob=1.0, direction="vertical")],
    ],
)
def test_canvas_boxes_lead_back_to_the_original_photo(steps, painted):
    _, sample = through(painted[0][1], LOAD, *steps, PACK)
    answers = sample.placement.to_answers(sample.gt_instances.bboxes.numpy())
    assert answers == pytest.approx(painted[0][1].boxes, abs=0.01)
    assert "masks" not in sample.gt_instances


def test_padding_is_no_part_of_the_window(painted):
    steps = step("Resize", scale=(128, 64)), step("Pad", size=(128, 128))
    _, sample = through(painted[0][1], LOAD, *steps, PACK, lambda packed: packed)
    assert sample.placement.window == (0, 0, 128, 64)
    assert sample.expressions.texts == list(painted[0][1].texts)


def test_either_loader_gives_the_canvas_that_prediction_sees(tmp_path):
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 700, 3), np.uint8))
    photo.save(path := tmp_path / "a.png")
    record = Record(str(path), np.float32([[1, 2, 30, 40]]), ("",), ("cup",), np.array([0]))
    for steps in ([LOAD, FIT], [*STOCK_LOAD, FIT], [LOAD]):
        canvas, sample = through(record, *steps, PACK)
        assert sample.placement.window == (0, 36, 128, 91)
        assert (canvas == sample.placement.render(photo)).all()
    assert (RecordDataset([record], [LOAD])[0]["img"] == np.array(photo)[..., ::-1]).all()


def keep_the_left(sample):
    """A step of a user's own, which cuts off the last of three cups."""
    rows = sample["gt_bboxes"].numpy()[:, 0] < 80
    cut = {key: sample[key][rows] for key in ("gt_bboxes", "gt_bboxes_labels")}
    return {**sample, **cut, "img": sample["img"][:, :80]}


@pytest.mark.parametrize(
    ("text", "targets", "stays"),
    [
        ("red cup", [1], True),
        ("man in a blue shirt", [3], True),
        ("the elephant", [], True),
        ("red cups", [0, 1], True),
        ("the cups", [0, 1, 2], False),
        ("cup in the middle", [1], False),
        ("second cup from the right", [1], False),
        ("man in the middle", [3], False),
        ("man on the left", [3], False),
        ("leftmost man", [3], True),
        ("taller guy", [3], True),
        ("man under the tree", [3], False),
        ("tasse rouge", [1], False),
    ],
)
def test_a_crop_keeps_only_what_is_surely_true(text, targets, stays, scene):
    boxes = np.float32([[5, 5, 25, 25], [50, 5, 70, 25], [99, 5, 120, 25], [40, 50, 70, 99]])
    table = np.array([np.isin(range(4), rows) for rows in ([0], targets)])
    record = Record(str(scene), boxes, ("cup",) * 3 + ("man",), ("white cup", text), table)
    _, sample = through(record, LOAD, keep_the_left, PACK)
    assert sample.expressions.texts == ["white cup", text][: 1 + stays]
    assert sample.expressions.targets.tolist() == table[: 1 + stays, [0, 1, 3]].tolist()


def test_run_length_and_missing_masks_follow_the_photo(scene):
    boxes = np.float32([[0, 0, 10, 128], [50, 50, 60, 60]])
    masks = {"size": [128, 128], "counts": [0, 1280, 118 * 128]}, None
    record = Record(str(scene), boxes, ("", ""), ("cup",), np.array([0]), masks=masks)
    steps = STOCK_LOAD[1], step("FlipPhoto", probability=1), step("FitPhoto", frame={"size": 64})
    strip, missing = through(record, LOAD, *steps, PACK)[1].gt_instances.masks.masks
    assert (strip == (np.arange(64) >= 59)).all()
    assert not missing.any()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([LOAD, step("CachedMosaic"), PACK], "mixes photos"),
        ([LOAD, step("RandomChoice", transforms=[[step("MixUp")]]), PACK], "mixes photos"),
        ([LOAD, step("PackDetInputs")], "PackExpressions"),
        ([FLIP, PACK], "LoadPhoto"),
        ([FIT, PACK], "LoadPhoto"),
        ([LOAD, FLIP, STOCK_LOAD[1], PACK], "Load annotations before"),
    ],
)
def test_a_pipeline_that_cannot_work_is_refused(steps, message, painted):
    with pytest.raises(MMRefError, match=message):
        through(painted[0][1], *steps)
