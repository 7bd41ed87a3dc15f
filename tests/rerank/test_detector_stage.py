import json
import math
import shutil
from unittest.mock import Mock

import onnx
import pytest
import torch
from torchvision.ops import box_iou

import mmref
from mmref.apis import evaluation
from mmref.checkpoint.model_folder import read_model
from mmref.cli.main import main
from mmref.deploy import quantisation
from mmref.models.dense_heads.cells import CellDetector, assign_cells
from mmref.models.rerank.stage import NO_OBJECT, best_distinct
from tests.apis.test_export import assert_same_answers

SMALL = [
    "model.stage.backbone.pretrained=None",
    "model.stage.backbone.options.depth=2",
    "model.stage.backbone.options.embed_dim=48",
    "model.stage.backbone.levels=[0,0,1,1]",
    "model.head.channels=16",
]


def test_cells_belong_to_the_object_whose_centre_they_are_near():
    points = torch.tensor([[0.5, 0.5], [0.25, 0.5], [0.9, 0.9], [0.9, 0.1]])
    large, small = [0, 0.3, 1, 0.7], [0.85, 0.85, 0.95, 0.95]
    owners, closeness, shares = assign_cells(points, torch.tensor([large, small]))
    assert owners[:3].tolist() == [0, 0, 1]
    near = math.exp(-0.5)  # One spread from the centre.
    assert closeness.tolist() == pytest.approx([1, near, 1, 0])
    # The small one has a third of the area that counts in full.
    assert shares.tolist() == pytest.approx([1 / (1 + near), near / (1 + near), 1 / 3, 0], 1e-4)


def test_the_detector_learns_boxes_and_names_and_ignores_what_is_out_of_view():
    torch.manual_seed(0)
    detector, maps = CellDetector(8, 16, 1, 6, 3, 0.0), torch.randn(1, 8, 6, 6)
    objects = torch.tensor([[0.05, 0.1, 0.45, 0.6], [0.55, 0.3, 0.95, 0.9], [1, 0.2, 1, 0.5]])
    optimiser = torch.optim.Adam(detector.parameters(), 0.01)
    for _ in range(150):
        photo = {key: value[0] for key, value in detector(maps).items()}
        optimiser.zero_grad()
        sum(detector.loss(photo, objects, torch.tensor([2, 1, -1])).values()).backward()
        optimiser.step()
    cells = best_distinct(photo["cell_boxes"], photo["cell_worth"], 0.6, 2)[1]
    ious, found = box_iou(objects[:2], photo["cell_boxes"][cells]).max(1)
    assert ious.min() > 0.85
    assert photo["cell_names"][cells[found]].argmax(1).tolist() == [2, 1]


@pytest.mark.parametrize("seed", range(5))
def test_the_pool_is_the_best_boxes_that_no_better_one_covers(seed):
    torch.manual_seed(seed)
    boxes, scores = torch.rand(30, 2, 2).sort(1).values.flatten(1), torch.randn(30)
    ious = box_iou(boxes, boxes)
    free = [i for i in range(30) if not any(ious[i, scores > scores[i]] > 0.2)]
    objectness, rows = best_distinct(boxes, scores, 0.2, 30)
    assert rows[: len(free)].tolist() == sorted(free, key=lambda row: -scores[row])
    assert objectness[len(free) :].unique().tolist() == [NO_OBJECT]


@pytest.fixture(scope="module")
def chain(scenes, scene, tmp_path_factory):
    """Trained on boxes alone, then on the photos, then on a table with a new category."""
    folder, start = tmp_path_factory.mktemp("realtime"), "none"
    rows = [f"{scene},the cup,9,9,50,50,cup", f"{scene},the cup too,60,60,99,99,"]
    (folder / "cups.csv").write_text("\n".join(["image,text,x1,y1,x2,y2,category", *rows]))
    for name, data in (("layouts", scenes), ("refcoco", scenes), ("refcoco", folder / "cups.csv")):
        work_dir = folder / f"{name}_{data.stem}"
        arguments = ["--data", data, "--init", start, "--epochs", 1, "--work-dir", work_dir]
        options = ["--cfg-options", *SMALL]
        assert main(["train", f"rerank_dinov2_{name}", *map(str, arguments), *options]) == 0
        start = work_dir
    return folder


def test_fine_tuning_keeps_the_names_that_it_knew(chain):
    before, after = (read_model(chain / f"refcoco_{x}") for x in ("scenes", "cups"))
    known = before.description["model"]["stage"]["names"]
    assert after.description["model"]["stage"]["names"] == [*known, "", "cup"]
    meanings = [model.weights["stage.meanings.weight"] for model in (before, after)]
    torch.testing.assert_close(meanings[1][: len(known)], meanings[0], atol=0.01, rtol=0)


def test_it_exports_in_fp32_and_in_int8(run, chain, scene, tmp_path, monkeypatch):
    quantise = quantisation.quantise_products

    def keep_a_copy(graph, *rest):  # It spares tracing the model twice.
        if graph.name == "photo.onnx":
            shutil.copytree(graph.parent, tmp_path / "fp32")
        return quantise(graph, *rest)

    monkeypatch.setattr(quantisation, "quantise_products", keep_a_copy)
    monkeypatch.setattr("mmref.deploy.int8_products._LARGE_WEIGHT", 3 * 48 * 48)
    model, loads = chain / "refcoco_scenes", Mock(wraps=evaluation.load_records)
    monkeypatch.setattr(evaluation, "load_records", loads)
    report = json.loads(run("export", tmp_path / "int8", "--model", model, "--int8", "--json").out)
    assert {call.args[0]["split"] for call in loads.call_args_list} <= {"val", None}
    assert report["int8"]["expressions"] == report["fp32"]["expressions"] > 0
    int8 = mmref.load(tmp_path / "int8", device="cpu")
    exact = [mmref.load(folder, exact=True, device="cpu") for folder in (tmp_path / "fp32", model)]
    assert_same_answers(*exact, scene)
    operators = [node.op_type for node in onnx.load(tmp_path / "int8/photo.onnx").graph.node]
    assert operators.count("MatMulInteger") >= 6  # Three in each of the two blocks.
    best = [x.encode(scene).features["photo.objectness"][0] for x in (int8, exact[0])]
    assert best[0] == pytest.approx(best[1], abs=0.05)


@pytest.mark.parametrize("size", [120, 910])
def test_a_frame_that_the_cells_do_not_tile_is_refused(run, scenes, tmp_path, size):
    arguments = ["--data", scenes, "--work-dir", tmp_path, "--cfg-options", *SMALL]
    outcome = run("train", "rerank_dinov2_refcoco", *arguments, f"model.frame.size={size}")
    assert "multiple of it, up to 64 times" in outcome.refusal()
