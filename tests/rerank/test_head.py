import math

import numpy as np
import pytest
import torch
from mmengine.registry import RUNNERS
from torchvision.ops import box_iou

from mmref.config.loading import choose_data
from mmref.models.boxes import overlaps
from mmref.models.grounders.reranker import _consensus, is_set_aside
from mmref.models.rerank.appearance import ColoursInside, mean_inside
from mmref.models.rerank.geometry import lie_towards
from mmref.models.rerank.head import CompareCandidates, CountRivals, RerankHead
from mmref.models.rerank.losses import absent_rows
from mmref.models.text.base import EncodedText
from mmref.structures.records import Record
from mmref.testing import one_step_config


def random_boxes(*shape):
    return torch.rand(*shape, 2, 2).sort(-2).values.flatten(-2)


def test_overlaps():
    torch.manual_seed(0)
    boxes = random_boxes(9)
    torch.testing.assert_close(overlaps(boxes[:, None], boxes)[0], box_iou(boxes, boxes))
    whole, half_in = torch.tensor([0, 0, 0.5, 1]), torch.tensor([0.4, 0.2, 0.6, 0.4])
    assert overlaps(whole, half_in)[1].item() == pytest.approx(0.5)


@torch.no_grad()
@pytest.mark.parametrize(("side", "rank", "found"), [(2, 1, 2), (2, 0, 0), (0, 2, 0), (3, 1, 3)])
def test_counting_finds_the_nth_of_a_kind_from_a_side(side, rank, found):
    corners = torch.tensor([[0.1, 0.8], [0.3, 0.2], [0.5, 0.1], [0.7, 0.5]])
    sides = lie_towards(torch.cat([corners, corners + 0.1], 1)[None])
    kinds = torch.tensor([[[1.0, 0], [0, 1], [1, 0], [1, 0]]])  # The second is of another kind.
    layer = CountRivals(2, 1)
    for weight in (*layer.asks.parameters(), layer.is_wanted.bias, layer.output.bias):
        weight.zero_()
    layer.is_wanted.weight[:], layer.output.weight[:] = torch.tensor([20.0, -20]), 1
    layer.asks.bias.view(4, -1)[side, rank] = 1
    torch.testing.assert_close(layer(kinds, torch.zeros(1, 2), sides)[0, :, 0], torch.eye(4)[found])


@torch.no_grad()
def test_comparison_is_the_plain_loop():
    torch.manual_seed(0)
    layer, x, pairs = CompareCandidates(8, 2), torch.randn(1, 3, 8), torch.randn(1, 3, 3, 24)
    query, key, value, where = layer.project(x[0]).view(3, 2, -1).split([4, 4, 4, 24], -1)
    for i in range(3):
        heads = [
            sum(
                torch.sigmoid((query[i, h] @ key[j, h] + where[i, h] @ pairs[0, i, j]) / 2 - 2)
                * torch.cat([value[j, h], pairs[0, i, j]])
                for j in range(3)
            )
            for h in range(2)
        ]
        torch.testing.assert_close(layer(x, pairs)[0, i], layer.output(torch.cat(heads)))


@torch.no_grad()
def test_the_order_of_candidates_does_not_matter():
    torch.manual_seed(0)
    head = RerankHead(4, 2, 6, channels=8, heads=2).eval()
    for weight in head.parameters():
        weight.normal_(std=0.3)
    mask = torch.tensor([[True, True, False], [True] * 3])
    texts = head.encode_texts(EncodedText(torch.randn(2, 3, 6), None, None, mask))
    listed = {"tokens": torch.randn(2, 5, 8), "layout": random_boxes(2, 5)}
    listed |= {"prior": torch.randn(2, 5), "evidence": torch.randn(2, 5, 3, 2)}
    order = torch.randperm(5)
    shuffled = {key: value[:, order] for key, value in listed.items()}
    torch.testing.assert_close(head(shuffled, texts)[0], head(listed, texts)[0][:, order])


def test_boxes_of_one_object_add_up_and_none_of_them_takes_part():
    boxes = torch.tensor([[[0, 0, 0.4, 0.4], [0, 0, 0.4, 0.4], [0.5, 0.5, 1, 1]]])
    chances = _consensus(torch.tensor([[math.log(3), math.log(2), math.log(4)]]), boxes).sigmoid()
    assert chances[0].tolist() == pytest.approx([0.5, 0.5, 0.4])


def test_an_absent_expression_is_about_a_category_that_the_photo_lacks():
    def record(categories, targets):
        return Record("", np.zeros((2, 4)), categories, ("x",) * len(targets), np.array(targets))

    records = [record(("dog", "cup"), [0, 1]), record(("cup", "bus"), [1]), record(("", ""), [0])]
    assert list(map(sorted, absent_rows(records, 5))) == [[2], [0], []]


def test_a_share_of_photos_is_set_aside_by_name():
    assert np.mean([is_set_aside(f"{n}.jpg", 0.1) for n in range(5000)]) == pytest.approx(
        0.1, abs=0.02
    )
    assert all(
        is_set_aside(f"a/{n}.jpg", 0.5) == is_set_aside(f"b/{n}.jpg", 0.5) for n in range(50)
    )


def test_means_and_colours_inside_boxes():
    maps = torch.arange(16.0).view(4, 4, 1)
    boxes = torch.tensor([[0.5, 0, 1, 0.5], [0, 0, 0.375, 0.25]])
    assert mean_inside(maps, boxes)[:, 0].tolist() == pytest.approx([4.5, 1 / 3])
    rgb = torch.zeros(3, 128, 128)
    rgb[0, 32:77], rgb[:, 77:] = 200, 240  # A dark head, a red shirt and white trousers.
    colours = ColoursInside([[0.0] * 3, [1.0] * 3])(rgb, torch.tensor([[0.0, 0, 1, 1]]))[0]
    assert colours.argmax(1).tolist() == [0, 4, 3]


def test_photos_that_calibrate_teach_nothing_else(scenes, tmp_path):
    config = one_step_config("rerank_tiny_scenes")
    choose_data(config, [str(scenes)])
    config.work_dir = str(tmp_path)
    runner = RUNNERS.build(config)
    network, batch = runner.model, next(iter(runner.train_dataloader))
    network.calibration_share = 1
    sum(network(**network.data_preprocessor(batch, True), mode="loss").values()).backward()
    assert [name for name, x in network.named_parameters() if x.grad.any()] == ["calibration"]
