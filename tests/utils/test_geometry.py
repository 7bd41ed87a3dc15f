import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import box_iou as torchvision_iou

from mmref.structures.geometry import Frame, box_iou

sizes = st.tuples(st.integers(1, 5000), st.integers(1, 5000))
frames = st.sampled_from([Frame(512), Frame(96), Frame(600, 1000)])


def test_placements_by_hand():
    assert Frame(512).place((640, 480)).window == (0, 64, 512, 448)
    assert Frame(600, 1000).place((640, 480)).canvas_size == (800, 600)
    assert Frame(600, 1000).place((400, 100)).canvas_size == (1000, 250)


def test_a_box_covers_the_same_pixels_on_the_canvas():
    photo = Image.new("RGB", (200, 100))
    photo.paste("white", (40, 20, 120, 60))
    placement = Frame(100).place(photo.size)
    ys, xs = np.nonzero(placement.render(photo)[..., 0] > 127)
    assert [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] == [20, 35, 60, 55]
    assert placement.to_canvas(np.array([40, 20, 120, 60])).tolist() == [20, 35, 60, 55]


@given(frames, sizes, st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_the_way_back_undoes_the_way_there(frame, size, shares):
    placement, box = frame.place(size), np.array(shares) * (*size, *size)
    assert placement.to_photo(placement.to_canvas(box)) == pytest.approx(box, abs=0.01)


@given(frames, sizes, st.lists(st.floats(-2000, 2000), min_size=4, max_size=4))
def test_any_answer_is_a_box_inside_the_photo(frame, size, box):
    x1, y1, x2, y2 = frame.place(size).to_answers(np.array(box))
    assert 0 <= x1 < x2 <= size[0]
    assert 0 <= y1 < y2 <= size[1]


def test_iou_is_torchvisions():
    corners = np.random.default_rng(0).uniform(0, 50, (2, 30, 4))
    first, second = np.concatenate([corners[..., :2], corners[..., :2] + corners[..., 2:]], -1)
    expected = torchvision_iou(torch.tensor(first), torch.tensor(second)).numpy()
    assert box_iou(first[:, None], second) == pytest.approx(expected)
