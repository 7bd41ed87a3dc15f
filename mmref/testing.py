"""What every model must do, as pytest tests that run on a config at a reduced size.

In a test file of your own:

    class TestMyHead(Contract):
        config_name = "my_head_scenes.py"
"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.registry import RUNNERS
from PIL import Image
from torch import Tensor

import mmref.plugin
from mmref.apis.predictor import EncodedPhoto, Predictor
from mmref.config.loading import choose_data, drop_pretrained, load_config, set_epochs
from mmref.datasets.scenes.generator import write_scenes
from mmref.deploy.backend import Regions
from mmref.deploy.torch_backend import EagerBackend
from mmref.models import Grounder

_TEXTS = ["shape", "the leftmost shape", "the small red circle nearest the large blue square"]
_REGIONS = Regions(np.array([[5, 5, 40, 50], [60, 10, 120, 60], [30, 70, 70, 90]]), ["a", "b", "a"])


def one_step_config(name: str) -> Config:
    """A config that trains for one epoch on a CPU, and downloads and validates nothing."""
    config = load_config(name)
    drop_pretrained(config)
    set_epochs(config, 1)
    config.update(device="cpu", runner_type="GroundingRunner", log_level="ERROR")
    config.update(val_dataloader=None, val_evaluator=None, val_cfg=None)
    config.default_hooks.checkpoint = None
    config.train_dataloader.update(batch_size=2, num_workers=0, pin_memory=False)
    return config


class Stepped(NamedTuple):
    """A model after one step of its own training."""

    network: Grounder
    batch: dict
    stored: Predictor  # From its model folder, which was moved first.
    photos: list[Image.Image]

    def losses(self) -> dict[str, Tensor]:
        batch = self.network.data_preprocessor(self.batch, self.network.training)
        return self.network(**batch, mode="loss")


def _encode(model: Predictor, photos: Sequence[Image.Image]) -> list[EncodedPhoto]:
    regions = [_REGIONS] * len(photos) if model.backend.takes_candidates else None
    return model.encode_batch(photos, regions)


@torch.inference_mode()
def _scores(photo: EncodedPhoto, texts: Sequence[str]) -> Tensor:
    backend: Any = photo.backend
    encoded = backend.encode_texts(*backend.tokenizer.encode(texts))
    return backend.model.score(photo.features, encoded)


def _assert_close(scores: Tensor, expected: Tensor) -> None:
    largest = expected.nan_to_num(neginf=0).abs().max().item()
    torch.testing.assert_close(scores, expected, atol=1e-4 * largest, rtol=0)


class Contract:
    """Set `config_name`; or, to make the model smaller first, override the `config` fixture."""

    config_name: str

    @pytest.fixture(scope="class")
    @classmethod
    def config(cls) -> Config:
        return one_step_config(cls.config_name)

    @pytest.fixture(scope="class")
    @classmethod
    def stepped(cls, config: Config, tmp_path_factory: pytest.TempPathFactory) -> Stepped:
        folder: Path = tmp_path_factory.mktemp("contract")
        table = write_scenes(folder / "scenes", train=2, val=2, seed=1)
        first, second = map(Image.open, sorted(table.parent.glob("photos/val*")))
        photos = [first.resize((128, 96)), second.resize((130, 200))]
        choose_data(config, [str(table)])
        config.work_dir = str(folder / "run")
        runner = RUNNERS.build(config)
        runner.train()
        batch = next(iter(runner.train_dataloader))
        (folder / "run/model").rename(folder / "moved")
        shutil.rmtree(folder / "run")
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path_factory.mktemp("empty"))
            stored = mmref.load(folder / "moved", device="cpu", exact=True)
        shutil.rmtree(folder)
        return Stepped(runner.model.eval(), batch, stored, photos)

    def test_the_model_folder_is_the_model(self, stepped: Stepped) -> None:
        original = Predictor(EagerBackend(stepped.network, torch.device("cpu")))
        photo = _encode(stepped.stored, stepped.photos)[0]
        _assert_close(_scores(photo, _TEXTS), _scores(_encode(original, stepped.photos)[0], _TEXTS))
        (answer,) = stepped.stored.ground(photo, stepped.stored.encode_texts("the shape", True))
        assert answer.box is not None, "There is no answer."
        x1, y1, x2, y2 = answer.box
        assert 0 <= x1 < x2 <= 128 and 0 <= y1 < y2 <= 96, f"{answer.box} is outside the photo."

    def test_an_answer_does_not_depend_on_its_companions(self, stepped: Stepped) -> None:
        (alone,) = _encode(stepped.stored, stepped.photos[:1])
        expected = torch.cat([_scores(alone, [text]) for text in _TEXTS])
        assert not torch.equal(expected[0], expected[2]), "The text makes no difference."
        accompanied = _encode(stepped.stored, stepped.photos[::-1])[1]
        _assert_close(_scores(accompanied, _TEXTS[::-1]).flip(0), expected)

    def test_the_backbone_runs_once_a_photo(self, stepped: Stepped) -> None:
        counts: list[int] = []

        def counting(network: Grounder) -> Any:
            return network.image_network()[0].register_forward_hook(
                lambda module, inputs, output: counts.append(len(inputs[0]))
            )

        model: Any = stepped.stored
        with counting(model.backend.model):
            (photo,) = _encode(model, stepped.photos[:1])
            model.ground(photo, model.encode_texts(_TEXTS * 50, True))
        assert sum(counts) == 1, f"It ran {sum(counts)} times to answer about one photo."
        counts.clear()
        with counting(stepped.network), torch.no_grad():
            stepped.losses()
        samples = stepped.batch["data_samples"]
        assert sum(len(sample.expressions) for sample in samples) > len(samples)
        # A frozen backbone's features may come from the cache.
        assert sum(counts) <= len(samples), f"It ran {sum(counts)} times to train on two photos."

    def test_every_trainable_parameter_gets_a_gradient(self, stepped: Stepped) -> None:
        network = stepped.network.train()
        loss = torch.stack(list(stepped.losses().values())).sum()
        trainable = {name: x for name, x in network.named_parameters() if x.requires_grad}
        gradients = torch.autograd.grad(loss, [*trainable.values()], allow_unused=True)
        network.eval()
        faulty = [
            name
            for name, x in zip(trainable, gradients, strict=True)
            if x is None or not x.isfinite().all()
        ]
        assert not faulty, f"These get no gradient, or one that is not finite: {faulty}"
