import math
import random
import re
from collections import Counter

import numpy as np
from pycocotools import mask as coco_mask

from mmref.datasets.dataset import ExpressionDataset
from mmref.datasets.scenes.generator import ATTRIBUTES, COLOURS, arrange, paint, write_scenes
from mmref.datasets.scenes.language import KINDS, SET_KINDS, describe, kind_of
from mmref.datasets.scenes.set_language import describe_sets
from mmref.datasets.transforms.mirroring import mirror_text
from mmref.utils.photos import read_photo

AXES = {"left": (0, 1), "right": (0, -1), "top": (1, 1), "bottom": (1, -1)}
AXES |= {"above": AXES["top"], "below": AXES["bottom"]}


def named(words, shapes):
    return [x for x in shapes if set(words.split()) <= {x.form, x.colour, x.size, "shape"}]


def readings(text, shapes):
    """Every shape that `text` is true of, by a parser that shares nothing with the generator."""
    if found := re.fullmatch(r"the (\w+) (nearest|above|below|left|right)(?: of)? the (.+)", text):
        (anchor,) = named(found[3], shapes)
        others = [x for x in named(found[1], shapes) if x is not anchor]
        if found[2] == "nearest":
            gaps = [math.dist(x.centre, anchor.centre) for x in others]
            return [x for x, gap in zip(others, gaps, strict=True) if gap < min(gaps) + 3]
        axis, sign = AXES[found[2]]
        return [x for x in others if sign * (x.centre[axis] - anchor.centre[axis]) < 3]
    if not (side := re.search("left|right|top|bottom", text)):
        return named(text.removeprefix("the "), shapes)
    axis, sign = AXES[side[0]]
    group = named(re.search("circle|square|triangle|shape", text)[0], shapes)
    place = sorted(sign * x.centre[axis] for x in group)[("second" in text) + 2 * ("third" in text)]
    return [x for x in group if abs(sign * x.centre[axis] - place) < 3]


def test_each_expression_is_true_of_its_shape_alone():
    kinds = Counter()
    for seed in range(200):
        rng = random.Random(seed)
        shapes = arrange(rng)
        for text, shape in describe(shapes, 100, rng):
            assert readings(text, shapes) == [shape], text
            kinds[kind_of(text)] += 1
    assert kinds.keys() == KINDS.keys()
    assert min(kinds.values()) > 500


def members(text, shapes):
    """The set that `text` means. Its number, and each count in it, must be true as well."""
    if " and " in text:
        return [x for part in text.split(" and ") for x in members(part, shapes)]
    parts = re.fullmatch(
        r"(?:all )?the (two|three|four|five|six)? ?(.+?)(s)?(?: that \w+ not (?:a )?(\w+?)s?)?",
        text,
    )
    count, name, plural, denied = parts.groups()
    group = [x for x in named(name, shapes) if not (denied and named(denied, [x]))]
    if group:
        assert (len(group) > 1) == bool(plural)
        assert not count or len(group) == ["two", "three", "four", "five", "six"].index(count) + 2
        assert not denied or group != named(name, shapes)
    else:
        words = name.split()
        assert any(sum(not named(word, [x]) for word in words) == 1 for x in shapes)
    return group


def test_each_expression_about_a_set_means_exactly_that_set_and_can_be_mirrored():
    kinds = Counter()
    for seed in range(100):
        rng = random.Random(seed)
        shapes = arrange(rng)
        for text, targets in describe_sets(shapes, ATTRIBUTES, 20, rng):
            assert members(text, shapes) == targets, text
            assert len(set(targets)) == len(targets)
            assert mirror_text(text) == text
            kinds[kind_of(text, len(targets))] += 1
    assert kinds.keys() == set(SET_KINDS)
    assert min(kinds.values()) > 500


def test_scenes_with_sets_load_with_every_kind(tmp_path):
    table = write_scenes(tmp_path / "scenes", 0, 5, sets_of_objects=True)
    records = list(ExpressionDataset(table, "val").records())
    kinds = Counter(
        kind for x in records for kind in map(kind_of, x.texts, x.targets.sum(1).tolist())
    )
    assert kinds.keys() == {*KINDS, *SET_KINDS}
    assert [kinds[kind] for kind in SET_KINDS] == [10] * 4


def test_a_scenes_masks_are_exactly_its_paint(tmp_path):
    table = write_scenes(tmp_path / "scenes", 0, 3, sets_of_objects=True)
    for record in ExpressionDataset(table, "val", with_masks=True).records():
        pixels = np.asarray(read_photo(record.image))
        for (x1, y1, x2, y2), mask in zip(record.boxes.astype(int), record.masks, strict=True):
            painted = np.zeros(pixels.shape[:2], np.uint8, "F")
            painted[y1:y2, x1:x2] = (pixels[y1:y2, x1:x2] != pixels[0, 0]).any(-1)
            assert coco_mask.encode(painted)["counts"].decode() == mask["counts"]


def test_boxes_are_tight_around_the_paint():
    rng = random.Random(0)
    for shape in (shape for _ in range(10) for shape in arrange(rng)):
        pixels = np.asarray(paint([shape], rng)).astype(int)
        ys, xs = np.nonzero(np.abs(pixels - COLOURS[shape.colour]).max(2) <= 15)
        assert (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1) == shape.box


def test_scenes_depend_on_the_seed_alone(tmp_path):
    tables = [write_scenes(tmp_path / str(n), 3, 3, seed) for n, seed in enumerate((5, 5, 6))]
    assert tables[0].read_text() == tables[1].read_text() != tables[2].read_text()
    assert len({path.read_bytes() for path in tmp_path.glob("0/photos/*")}) == 6
