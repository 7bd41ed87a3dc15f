"""A two-stage model that mmref has never heard of exports from its own declaration."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from mmdet.registry import MODELS
from torch import nn

import mmref
from mmref.apis.reference import plain_predictor
from mmref.checkpoint.model_folder import build_model
from mmref.deploy.backend import Regions
from mmref.deploy.export import export_model
from mmref.deploy.migration import migrate_export
from mmref.models import PhotoStep, TwoStageGrounder, target_rows
from mmref.testing import Contract, one_step_config

STORED = Path(__file__).parents[1] / "stored/v1"
TEXTS = ["left", "right right"]


class BrightCells(TwoStageGrounder):
    """Its objects are the bright 8x8 cells. It answers "left" and "right" by where they are."""

    explained_modules = ("side",)

    def photo_steps(self):
        def brightness(canvas):
            return {"cells": nn.functional.avg_pool2d(canvas.float().mean(2)[None, None], 8)[0, 0]}

        def find(cells):
            corners = 8.0 * (cells > 128).nonzero().flip(1)
            return {
                "boxes": torch.cat([corners, corners + 8], 1),
                "labels": torch.zeros_like(corners[:, 0]).long(),
                "scores": torch.ones_like(corners[:, 0]),
            }

        def describe(boxes, size):
            return {"boxes": boxes, "across": boxes[:, 0] / size[0]}

        return [
            PhotoStep("photo", brightness),
            PhotoStep("bright", find, detects=True),
            PhotoStep("places", describe),
        ]

    def encode_texts(self, tokens, mask):
        return {"side": 2.0 * (tokens[:, :1] == self.tokenizer.ids["right"]) - 1}

    def score(self, photo, texts):
        return texts["side"] * photo["across"]

    def explain(self, photo, texts, picks):
        return {"module_weights": texts["side"]}

    def compute_loss(self, photos, texts, samples):
        scores, rows = map(self.score, photos, texts), map(target_rows, samples)
        return {"loss": sum(map(nn.CrossEntropyLoss(reduction="sum"), scores, rows))}


@MODELS.register_module()
class LearnedSides(BrightCells):
    def encode_texts(self, tokens, mask):
        return {"side": self.text_encoder(tokens, mask).sentence}


class TestItTrains(Contract):
    exports = False  # The tests below do.

    @pytest.fixture(scope="class")
    @classmethod
    def config(cls):
        config = one_step_config("rccf_tiny_scenes")
        words = {"type": "WordEncoder", "embedding_channels": 4, "word_channels": 1}
        config.model = {"type": "LearnedSides", "frame": config.model.frame, "text_encoder": words}
        return config


def bright_cells():
    words = {"type": "WordEncoder", "vocabulary": ["left", "right"]}
    frame = {"size": 32, "longest": 64}
    return build_model({"type": BrightCells, "frame": frame, "text_encoder": words})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bright") / "export"
    export_model(bright_cells(), {}, folder)
    return folder


@pytest.fixture(scope="module", params=["torch", "export"])
def model(request, folder):
    if request.param == "export":
        return mmref.load(folder)
    return plain_predictor(bright_cells(), torch.device("cpu"))


@pytest.mark.parametrize("width", [32, 56])
def test_it_chooses_among_what_it_finds(model, width):
    photo = np.zeros((32, width, 3), np.uint8)
    assert [answer.box for answer in model.ground(photo, TEXTS)] == [None, None]
    assert model.explain(photo, TEXTS)[0].module_weights == {}
    photo[8:16, :8] = 255
    assert [answer.box for answer in model.ground(photo, TEXTS)] == [(0, 8, 8, 16)] * 2
    photo[24:, -8:] = 255
    assert model.ground(photo, TEXTS)[1].box == (width - 8, 24, width, 32)
    assert [why.module_weights for why in model.explain(photo, TEXTS)] == [
        {"side": -1},
        {"side": 1},
    ]


def test_given_candidates_replace_its_own(model):
    photo, boxes = np.full((32, 32, 3), 255, np.uint8), [(9, 1, 12, 5), (2, 3, 7, 7)]
    given = model.encode(photo, Regions(np.array(boxes), ["a", "b"]))
    assert [answer.box for answer in model.ground(given, TEXTS)] == boxes[::-1]
    assert model.ground(model.encode(photo, Regions(np.zeros((0, 4)), [])), "left")[0].box is None


def test_a_graph_takes_only_what_its_step_names(folder):
    inputs = onnx.load(folder / "places.onnx").graph.input
    assert [entry.name for entry in inputs] == ["boxes", "size"]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (PhotoStep("text", lambda canvas: {}), "cannot be named"),
        (PhotoStep("photo", lambda pixels: {}), r"takes \['pixels'\], which no step"),
        (PhotoStep("photo", lambda size: {"size": 2 * size}), "both takes and gives"),
    ],
)
def test_a_faulty_declaration_is_named(step, message, tmp_path):
    faulty = bright_cells()
    faulty.photo_steps = lambda: [step, PhotoStep("last", lambda size: {"size": size})]
    with pytest.raises(mmref.MMRefError, match=message):
        export_model(faulty, {}, tmp_path / "export")


def test_a_step_cannot_name_a_file_outside_the_export(folder, tmp_path):
    path = shutil.copytree(folder, tmp_path / "export") / "config.json"
    path.write_text(path.read_text().replace('"places"', '"../places"'))
    with pytest.raises(mmref.MMRefError, match="cannot be named"):
        mmref.load(path.parent)


def test_the_first_releases_exports_are_given_their_steps():
    rccf, mutatt = (
        json.loads((STORED / name / "export/config.json").read_text())["export"]
        for name in ("rccf", "mutatt")
    )

    def steps(export):
        return [(step["name"], step["detects"]) for step in migrate_export(export)["steps"]]

    assert steps(rccf) == [("photo", False)]
    first, last = ("photo", False), ("regions", False)
    assert steps(mutatt) == [first, ("proposals", True), ("detections", True), last]
    assert steps({**mutatt, "graphs": ["photo.onnx", "regions.onnx"]}) == [first, last]
    (why,) = mmref.load(STORED / "mutatt/export").explain(STORED.parent / "data/0.png", "red cup")
    assert list(why.word_weights) == ["subject", "location", "relation"]
