import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmref import MMRefError
from mmref.datasets.transforms.mirroring import mirror_text
from mmref.datasets.transforms.sample import loaded
from mmref.datasets.transforms.steps import FlipPhoto, LoadPhoto, PackExpressions, ShiftAndScale
from mmref.models import RandomInputSize
from mmref.structures.records import Record

BOXES = np.array([(10, 10, 50, 40), (70, 50, 100, 90), (120, 20, 158, 70)], np.float32)
TEXTS = ("blue thing on the right", "left red thing")


def painted_sample(texts=TEXTS):
    """A red, a green and a blue box; the texts refer to the last and the first."""
    photo = Image.new("RGB", (160, 100))
    for box, colour in zip(BOXES, ("red", "lime", "blue"), strict=True):
        photo.paste(colour, tuple(box.astype(int)))
    record = Record("x.png", BOXES, ("",) * 3, texts, np.array([2, 0]))
    labels = np.zeros(3, np.int64)
    return loaded({"record": record, "photo": photo, "gt_bboxes_labels": labels}, photo.size)


@given(st.integers(0, 10**6))
def test_each_expression_keeps_its_object_whole_and_in_view(seed):
    np.random.seed(seed)
    torch.manual_seed(seed)
    packed = PackExpressions()(ShiftAndScale({"size": 128})(FlipPhoto()(painted_sample())))
    batch = RandomInputSize()({key: [value] for key, value in packed.items()}, training=True)
    canvas, sample = batch["inputs"][0].numpy(), batch["data_samples"][0]
    assert canvas.shape[0] in (64, 96, 128, 160)
    boxes = sample.gt_instances.bboxes[sample.expressions.targets.nonzero()[:, 1]].numpy()
    for box, channel in zip(boxes, (2, 0), strict=True):
        ys, xs = np.nonzero(canvas[..., channel] > 127)
        assert box == pytest.approx([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], abs=1.3)
    assert ("right" in sample.expressions.texts[0]) == (boxes[0, 0] > boxes[1, 0])


def test_scale_and_shift_vary():
    np.random.seed(0)
    place = ShiftAndScale({"size": 128}).place
    windows = np.array([place(painted_sample()).window for _ in range(200)])
    zooms = (windows[:, 2] - windows[:, 0]) / 128
    assert zooms.min() == pytest.approx(0.6, abs=0.02)
    assert zooms.max() == pytest.approx(160 / 148, abs=0.02)  # The targets span 148 pixels.
    assert np.ptp(windows[:, 1]) > 50


@pytest.mark.parametrize(
    ("text", "mirrored"),
    [
        ("Left cup", "right cup"),
        ("leftmost", "rightmost"),
        ("bright upright lamp", "bright upright lamp"),
        ("man on the right in blue, left-hand side", "man on the left in blue right hand side"),
        ("right behind the dog", None),
        ("the cake left on the plate", None),
        ("cup right opposite the lamp", None),
        ("man in front right behind the dog", None),
        ("the last slice left", None),
        ("topleft", None),
        ("rigth guy", None),
        ("donut at 3 o'clock", None),
        ("左の杯", None),
        ("2nd zebra from the left", "2nd zebra from the right"),
        ("light blue t-shirt, RIGHT", "light blue t shirt left"),
        ("the stethoscope by the elepant", "the stethoscope by the elepant"),
        *(
            (text, None)
            for text in (
                *("donut at 3:00", "donut at three", "pizza 9pm", "donut at noon", "player 23"),
                *("roght man", "man on the light", "ledt cup", "cup on the lift", "cup on l"),
                *("sign that says open", "shirt with the letter b", 'the "open" sign', "cup <-"),
                *("box with OPEN on it", "right angle ruler", "right triangle", "the second zebra"),
                *("cup right side up", "man who left the room", "door left open", "port side"),
                *("west tower", "tasse links", "gato derecha", "qwzx cup"),
            )
        ),
    ],
)
def test_mirrored_text_stays_true(text, mirrored):
    assert mirror_text(text) == mirrored


def test_every_expression_of_the_scenes_is_mirrored(scenes):
    texts = [line.split(",")[1] for line in scenes.read_text().splitlines()[1:]]
    assert all(mirror_text(text) for text in texts if text)


def test_one_doubtful_text_keeps_the_photo_as_it_is():
    sample = FlipPhoto(probability=1)(painted_sample(("left cup", "right behind the dog")))
    assert sample["texts"] == ["left cup", "right behind the dog"]
    assert sample["photo"].getpixel((20, 20)) == (255, 0, 0)


def test_a_photo_of_another_size_than_annotated_is_refused(scene):
    record = Record(str(scene), BOXES, ("",) * 3, TEXTS, np.array([2, 0]), size=(640, 480))
    with pytest.raises(MMRefError, match="128x128"):
        LoadPhoto()({"record": record})
