"""A second tower with its own picture size and tokeniser, added by config alone."""

import string

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import nn

import mmref
from mmref.checkpoint.model_folder import read_model
from mmref.models import EvidenceSource
from mmref.models.rerank.appearance import mean_inside
from mmref.utils.words import Vocabulary
from tests.stored.samples import NEWEST, PHOTO, ROOT, TABLE, TEXTS


@MODELS.register_module()
class SecondTower(EvidenceSource):
    channels = 1

    def __init__(self, size):
        super().__init__()
        self.size, self.tokenizer = (
            size,
            Vocabulary([*string.digits, *["plate", "blue", "cup", "red"]]),
        )
        self.photo_tower, self.text_tower = nn.Conv2d(3, 4, 2, 2), nn.Embedding(16, 4)

    def encode_photo(self, canvas, boxes):
        pixels = F.interpolate(canvas.permute(2, 0, 1)[None] / 255, self.size, mode="bilinear")
        maps = self.photo_tower(pixels)[0].permute(1, 2, 0)
        return {"looks": mean_inside(maps, (boxes / canvas.shape[0]).clamp(0, 1))}

    def encode_texts(self, tokens, mask):
        return {"sentence": (self.text_tower(tokens) * mask[..., None]).sum(1)}

    def forward(self, photo, texts, shortlist):
        return photo["looks"][shortlist] @ texts["sentence"][..., None]


@pytest.fixture
def extend(run, tmp_path):
    def command(rate):
        config, work_dir = tmp_path / "two_towers.py", tmp_path / "run"
        config.write_text(
            f"_base_ = [{str(ROOT / 'configs/realtime.py')!r}]\n"
            "model = dict(evidence=[dict(type='SecondTower', size=12)])\n"
            "default_hooks = dict(blend=None)\n"
            f"optim_wrapper = dict(optimizer=dict(lr={rate}))"
        )
        arguments = ["--data", TABLE, "--init", NEWEST / "realtime/model", "--work-dir", work_dir]
        assert run("train", config, *arguments, "--epochs", 2).status == 0
        return work_dir

    return command


def test_a_new_source_changes_no_answer_until_it_is_trained(extend):
    extended = read_model(extend(0))
    start = read_model(NEWEST / "realtime/model")
    extended.weights.update(start.weights)  # Even at a rate of 0, BatchNorm's statistics move.
    with torch.no_grad():
        answers = []
        for model in (start.build(), extended.build()):
            photo = model.encode_photos(
                [torch.ones(28, 28, 3).byte()], torch.tensor([[0, 0, 28, 28]])
            )
            texts = model.encode_texts(*map(torch.from_numpy, model.tokenizer.encode(TEXTS)))
            answers.append(model.match(photo[0], texts, 3))
    torch.testing.assert_close(*answers)


def test_it_reads_its_own_tokens_learns_and_exports(extend, run, tmp_path):
    work_dir = extend(0.02)
    assert read_model(work_dir).weights["evidence.weights.0.weight"].any()
    assert run("export", tmp_path / "export", "--model", work_dir).status == 0
    models = [mmref.load(x, exact=True, device="cpu") for x in (tmp_path / "export", work_dir)]
    for model in models:
        assert model.backend.tokenizer.encode(["red cup"])[0][0, 1].tolist() == [15, 14]
    ours, theirs = ([[*x.box, x.score] for x in m.ground(PHOTO, TEXTS)] for m in models)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
