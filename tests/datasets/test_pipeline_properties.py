"""Whatever the photo's shape, the frame and the draws, each expression keeps its object."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmref.datasets.transforms.sample import loaded
from mmref.datasets.transforms.steps import FitPhoto, FlipPhoto, PackExpressions, ShiftAndScale
from mmref.structures.records import Record

SIDES = ("left thing", "middle thing", "right thing")


@given(
    st.tuples(st.integers(60, 240), st.integers(60, 240)),
    st.sampled_from([{"size": 96}, {"size": 96, "stretch": True}, {"size": 80, "longest": 160}]),
    st.sampled_from([FitPhoto, ShiftAndScale]),
    st.permutations(range(3)),
    st.lists(st.integers(0, 2), min_size=1, max_size=4),
    st.integers(0, 10**6),
)
def test_each_expression_keeps_its_colour_and_its_side(size, frame, place, order, targets, seed):
    """Row n of the objects is painted in channel n, and lies in the third `order[n]`."""
    np.random.seed(seed)
    shares = [
        (third / 3, top, (third + 0.9) / 3, top + 0.4)
        for third, top in zip(order, np.random.uniform(0, 0.6, 3), strict=True)
    ]
    boxes = np.float32(np.multiply(shares, size * 2).round())
    photo = Image.new("RGB", size)
    for box, colour in zip(boxes.astype(int), ("red", "lime", "blue"), strict=True):
        photo.paste(colour, tuple(box))
    texts = [SIDES[order[target]] for target in targets]
    record = Record("x.png", boxes, ("",) * 3, tuple(texts), np.array(targets))
    sample = loaded({"record": record, "photo": photo, "gt_bboxes_labels": [0, 1, 2]}, size)

    packed = PackExpressions()(place(frame)(FlipPhoto()(sample)))
    objects, expressions = packed["data_samples"].gt_instances, packed["data_samples"].expressions
    from_the_left = objects.bboxes[:, 0].argsort().tolist()
    for text, row, channel in zip(
        expressions.texts, expressions.targets.nonzero()[:, 1], targets, strict=True
    ):
        ys, xs = np.nonzero(packed["inputs"][..., channel].numpy() > 127)
        painted = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
        assert np.abs(objects.bboxes[row].numpy() - painted).max() <= 1.5
        assert (text, objects.labels[row]) == (SIDES[from_the_left.index(row)], channel)
