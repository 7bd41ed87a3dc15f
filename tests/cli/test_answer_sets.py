"""None, one or several objects, and their masks, as the command line prints and draws them."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from mmref.visualization.drawing import ANSWER, GAP, TRUTH, draw_answers
from tests.stand_in import GREEN, GUESS, RED, StandIn, mask_in, patches

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
SCALE = 4  # Small photos are drawn 256 pixels wide.


@pytest.fixture
def predict(run, tmp_path, monkeypatch):
    monkeypatch.setattr("mmref.apis.loading.load", lambda *_, **__: StandIn())
    patches().save(tmp_path / "a.png")
    return lambda *arguments: run("predict", tmp_path / "a.png", *arguments).out


def test_each_object_is_printed_and_an_absent_thing_is_not_there(predict):
    assert predict("red", "blue", "zebra").splitlines() == [
        "red: [4, 6, 24, 30]  score 0.90",
        "  and [40, 10, 60, 20]  score 0.80",
        "blue: not there",
        "zebra: no answer",
        "  unknown words: zebra",
    ]
    assert "not there; the best guess is [1, 1, 9, 9]" in predict("blue", "--min-score", 0)
    assert predict("red", "--top-k", 3).count("[40, 10") == 1
    assert "mask of 280 pixels" in predict("green", "--masks")


def test_json_has_the_objects_and_their_masks(predict):
    one, blue = json.loads(predict("red one", "blue", "--json"))
    assert one["objects"] == [{"box": [*RED[0]], "score": 0.9}]
    assert (blue["box"], blue["objects"]) == (None, [])
    assert json.loads(predict("blue", "--json", "--min-score", 0))[0]["box"] == [*GUESS]
    (every,) = json.loads(predict("red one", "--json", "--all", "--masks"))
    for found, box in zip(every["objects"], RED, strict=True):
        assert np.array_equal(coco_mask.decode(found["mask"]), mask_in(box))


def drawn(picture):
    return np.asarray(picture)[GAP : GAP + 48 * SCALE, GAP : GAP + 64 * SCALE].astype(int)


def has_outline(picture, box, colour):
    return tuple(drawn(picture)[box[1] * SCALE, (box[0] + 2) * SCALE]) == colour


def test_pictures_show_every_object_with_a_translucent_mask(predict, tmp_path):
    def picture(*arguments):
        predict(*arguments, "--out", tmp_path / "out.png")
        return Image.open(tmp_path / "out.png").copy()

    plain, masked = picture("red"), picture("red", "--masks")
    assert all(has_outline(masked, box, ANSWER) for box in RED)
    tinted = (drawn(plain) != drawn(masked)).any(2)[2::SCALE, 2::SCALE]
    assert tinted[8, 6] and tinted[15, 50]
    assert not (tinted[16, 13] or tinted[36, 40])  # The hole, and another object.
    assert drawn(masked)[8 * SCALE, 6 * SCALE] == pytest.approx([255, 32, 65], abs=2)
    assert np.array_equal(drawn(picture("blue")), patches().resize((256, 192), reducing_gap=2.0))


@pytest.mark.parametrize("count", [0, 1, 3])
def test_an_expression_is_drawn_with_any_number_of_true_boxes(count):
    boxes = np.array([*RED, *GREEN])
    picture = draw_answers(patches(), StandIn().ground(patches(), "blue"), truths=[boxes[:count]])
    assert [has_outline(picture, box, TRUTH) for box in boxes] == [n < count for n in range(3)]


def test_after_not_there_the_runners_up_start_with_the_best_guess():
    (answer,) = StandIn().ground(patches(), "blue", top_k=2)
    assert answer.box is None
    assert answer.others[0] == (GUESS, 0.01)
