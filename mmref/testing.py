"""What every model must do, as pytest tests that run on a config at a reduced size.

In a test file of your own:

    class TestMyHead(Contract):
        config_name = "my_head_scenes.py"
"""

import copy
import io
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.registry import RUNNERS
from mmengine.structures import InstanceData
from PIL import Image
from torch import Tensor

import mmref.plugin
from mmref.apis.benchmark import sample_photo
from mmref.apis.predictor import EncodedPhoto, Predictor
from mmref.config.loading import choose_data, drop_pretrained, load_config, set_epochs
from mmref.datasets.scenes.generator import write_scenes
from mmref.deploy.backend import Regions
from mmref.deploy.export import export_model
from mmref.deploy.torch_backend import EagerBackend
from mmref.models import Grounder, RegressionGrounder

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
        """As in training, but the network's running statistics are left as they are."""
        buffers = [(x, x.clone()) for x in self.network.buffers()]
        self.network.train()
        losses = self.network(**self.network.data_preprocessor(self.batch, True), mode="loss")
        self.network.eval()
        for buffer, before in buffers:
            buffer.data = before
        return losses


def _encode(model: Predictor, photos: Sequence[Image.Image]) -> list[EncodedPhoto]:
    regions = [_REGIONS] * len(photos) if model.backend.takes_candidates else None
    return model.encode_batch(photos, regions)


def _eager(network: Grounder) -> Predictor:
    return Predictor(EagerBackend(network, torch.device("cpu")))


def _check_shape(what: str, value: object, *shape: int | str) -> None:
    """A name in `shape` stands for any length."""
    wanted = f"{what} must be a tensor of shape ({', '.join(map(str, shape))})"
    assert isinstance(value, Tensor), f"{wanted}, not a {type(value).__name__}."
    assert value.ndim == len(shape) and all(
        isinstance(side, str) or side == got for side, got in zip(shape, value.shape, strict=True)
    ), f"{wanted}, not {tuple(value.shape)}. There were {len(_TEXTS)} expressions."


def _check_features(what: str, features: object) -> None:
    assert isinstance(features, dict) and features, f"{what} must be a dict that is not empty."
    others = [name for name, value in features.items() if not isinstance(value, Tensor)]
    assert not others, f"{what} must hold only tensors, and {others} are not."


@torch.no_grad()
def check_shapes(network: Grounder) -> None:
    """Assert that each step gives what docs/extending.md says. Training would fail obscurely."""
    placement, count = network.frame.place((128, 96)), len(_TEXTS)
    canvas = torch.from_numpy(placement.render(Image.new("RGB", placement.photo_size)))
    given = InstanceData(
        bboxes=torch.from_numpy(placement.to_canvas(_REGIONS.boxes)),
        labels=torch.from_numpy(_REGIONS.labels),
    )
    windows = torch.tensor([placement.window], dtype=torch.float32)
    photos = network.encode_photos([canvas], windows, [given] if network.takes_candidates else None)
    is_list = isinstance(photos, Sequence) and len(photos) == 1
    assert is_list, "`encode_photos` must give a list, with one dict for each photo."
    _check_features("A photo's features from `encode_photos`", photos[0])
    texts = network.encode_texts(*map(torch.from_numpy, network.tokenizer.encode(_TEXTS)))
    _check_features("The result of `encode_texts`", texts)
    for name, value in texts.items():
        _check_shape(f"{name!r} from `encode_texts`", value, count, *["any"] * (value.ndim - 1))
    if isinstance(network, RegressionGrounder):
        boxes, logits = network.regress(photos[0], texts)
        _check_shape("The boxes from `regress`", boxes, count, "K", 4)
        _check_shape("The logits from `regress`", logits, count, boxes.shape[1])
    _check_shape("The result of `score`", network.score(photos[0], texts), count, "K")
    boxes, _, picks = network.match(photos[0], texts, 1)
    _check_shape("The result of `boxes`", boxes, count, 1, 4)
    fields = {"heat": ("H", "W"), "heat_box": (4,)}
    if modules := len(network.explained_modules):
        fields |= {"word_weights": (modules, "T"), "module_weights": (modules,)}
    for name, value in network.explain(photos[0], texts, picks[:, 0]).items():
        assert name in fields, (
            f"`explain` gives {name!r}, not one of {list(fields)}. Weights of words and modules "
            "need `explained_modules`."
        )
        _check_shape(f"{name!r} from `explain`", value, count, *fields[name])


@torch.inference_mode()
def _outputs(photo: EncodedPhoto, texts: Sequence[str]) -> list[Tensor]:
    """All scores, and the first candidate's box. The best ones may tie in an untrained model."""
    backend: Any = photo.backend
    encoded = backend.encode_texts(*backend.tokenizer.encode(texts))
    first = torch.zeros(len(texts), 1, dtype=torch.long)
    model = backend.model
    return [model.score(photo.features, encoded), model.boxes(photo.features, encoded, first)]


def _assert_close(outputs: Sequence[Tensor], expected: Sequence[Tensor], fault: str) -> None:
    for name, ours, theirs in zip(("scores", "boxes"), outputs, expected, strict=True):
        largest = theirs.nan_to_num(neginf=0).abs().max().item()
        message = f"{fault}: the {name} differ.\n{{}}".format
        torch.testing.assert_close(ours, theirs, atol=1e-4 * largest, rtol=0, msg=message)


class Contract:
    """Set `config_name`; or, to make the model smaller first, override the `config` fixture."""

    config_name: str
    exports = True  # Whether to test its export too, which takes longer than all the rest.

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
        check_shapes(runner.model.eval())
        runner.model.train()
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
        photo, original = (
            _encode(model, stepped.photos)[0] for model in (stepped.stored, _eager(stepped.network))
        )
        fault = "The stored model is not the trained one. Keep state in parameters and buffers"
        _assert_close(_outputs(photo, _TEXTS), _outputs(original, _TEXTS), fault)
        texts = stepped.stored.encode_texts("the shape", allow_unknown=True)
        (answer,) = stepped.stored.ground(photo, texts, min_score=0)
        assert answer.box is not None, "There is no answer."
        x1, y1, x2, y2 = answer.box
        assert 0 <= x1 < x2 <= 128 and 0 <= y1 < y2 <= 96, f"{answer.box} is outside the photo."

    def test_an_answer_does_not_depend_on_its_companions(self, stepped: Stepped) -> None:
        (alone,) = _encode(stepped.stored, stepped.photos[:1])
        singly = zip(*(_outputs(alone, [text]) for text in _TEXTS), strict=True)
        expected = list(map(torch.cat, singly))
        assert not all(torch.equal(x[0], x[2]) for x in expected), "The text makes no difference."
        accompanied = _encode(stepped.stored, stepped.photos[::-1])[1]
        together = [x.flip(0) for x in _outputs(accompanied, _TEXTS[::-1])]
        fault = "An answer depends on the rest of its batch. Check that padding is masked"
        _assert_close(together, expected, fault)

    def test_the_backbone_runs_once_a_photo(self, stepped: Stepped) -> None:
        if not stepped.network.image_network():
            pytest.skip("`image_network` names no module, so there is none to count the calls of.")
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
        network = stepped.network
        loss, _ = network.parse_losses(stepped.losses())
        trainable = {name: x for name, x in network.named_parameters() if x.requires_grad}
        gradients = torch.autograd.grad(loss, [*trainable.values()], allow_unused=True)
        faulty = [
            name
            for name, x in zip(trainable, gradients, strict=True)
            if x is None or not x.isfinite().all()
        ]
        assert not faulty, f"These get no gradient, or one that is not finite: {faulty}"

    def test_the_export_answers_as_the_model_does(self, stepped: Stepped, tmp_path: Path) -> None:
        if not self.exports:
            pytest.skip("`exports` is off.")
        for package in ("onnxscript", "onnxruntime"):
            pytest.importorskip(package, reason="Exporting needs mmref's `export` extra.")
        export_model(copy.deepcopy(stepped.network), {}, tmp_path / "export")
        noise = Image.open(io.BytesIO(sample_photo()))  # On a flat background, candidates tie.
        for photo, texts in ((noise, _TEXTS), (noise.resize((130, 200)), _TEXTS[:1])):
            exported, original = (
                model.rank(_encode(model, [photo])[0], model.encode_texts(texts, True), 1)
                for model in (
                    mmref.load(tmp_path / "export", device="cpu", exact=True),
                    _eager(stepped.network),
                )
            )
            fault = "The export answers otherwise. A step may branch in Python on values or sizes."
            np.testing.assert_allclose(exported[0], original[0], atol=0.1, err_msg=fault)
            np.testing.assert_allclose(exported[1], original[1], atol=1e-3, err_msg=fault)
