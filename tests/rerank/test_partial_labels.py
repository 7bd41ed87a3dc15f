"""What a table leaves unlabelled is neither background nor absent."""

import numpy as np
import pytest
import torch

from mmref.checkpoint.model_folder import build_model
from mmref.config.data_values import learn_from
from mmref.config.loading import load_config
from mmref.models.dense_heads.cells import CellDetector
from mmref.models.rerank.gt_proposals import gt_proposals
from mmref.structures.records import Record
from tests.mutatt.small_inputs import sample


def record(objects, set_name=""):
    boxes = np.zeros((objects, 4), np.float32)
    return Record("", boxes, ("cup",) * objects, ("the cup",), np.array([0]), set_name=set_name)


@pytest.mark.parametrize(
    ("records", "absent"),
    [([record(1), record(1)], 0), ([record(1), record(2)], 1), ([record(2), record(1, "b")], 0)],
)
def test_only_data_that_lists_unmentioned_objects_teaches_absence(records, absent):
    config = {**load_config("rerank_tiny_scenes").model, "has_every_object": None}
    model = build_model(learn_from(config, records))
    assert (model.absent, model.stage.has_every_object) == (absent, bool(absent))


@pytest.mark.parametrize("has_every_object", [True, False])
def test_an_object_without_a_label_is_taught_away_only_if_labels_are_complete(has_every_object):
    detector = CellDetector(4, 4, 1, 2, 1, 0.0)
    photo = {key: value[0] for key, value in detector(torch.randn(1, 4, 2, 2)).items()}
    photo["cell_worth"] = worth = torch.tensor([1.0, 1.0, -3.0, -3.0], requires_grad=True)
    top_left = torch.tensor([[0.0, 0.0, 0.5, 0.5]])
    detector.loss(photo, top_left, torch.tensor([0]), has_every_object)[
        "loss_cell_worth"
    ].backward()
    assert (worth.grad != 0).tolist() == [True, has_every_object, True, True]


def test_a_photo_with_no_object_gets_only_false_ground_truth_proposals():
    torch.manual_seed(0)
    layout, objectness, kinds = gt_proposals(sample([], [("a cup", -1)])[1], ["cup", "dog"], 64)
    assert (layout.shape, kinds.shape) == ((64, 4), (64, 2))
    assert objectness.mean() < -3.5
