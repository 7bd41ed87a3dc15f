"""What every shipped config must do, at a reduced size."""

import json
import shutil
from typing import NamedTuple

import numpy as np
import pytest
import torch
from mmengine.registry import RUNNERS
from PIL import Image

import mmref
from mmref.engine.config import (
    bundled_configs,
    choose_data,
    drop_pretrained,
    load_config,
    set_epochs,
)
from mmref.engine.stored import read_model
from mmref.engine.training import train
from mmref.inference.backend import Regions
from mmref.inference.predictor import Predictor
from mmref.inference.torch_backend import EagerBackend
from tests.small_owlvit import SMALL_OWLVIT

DETECTORS = [name for name, path in bundled_configs().items() if path.parent.name == "detectors"]
GROUNDERS = [name for name in bundled_configs() if name not in DETECTORS]
TEXTS = ["shape", "the leftmost shape", "the small red circle nearest the large blue square"]
REGIONS = Regions(np.array([[5, 5, 40, 50], [60, 10, 120, 60], [30, 70, 70, 90]]), ["a", "b", "a"])


def reduced(name, work_dir):
    config = load_config(name)
    drop_pretrained(config)
    set_epochs(config, 1)
    config.update(work_dir=str(work_dir), device="cpu", runner_type="GroundingRunner")
    config.update(val_dataloader=None, val_evaluator=None, val_cfg=None, log_level="ERROR")
    config.default_hooks.checkpoint = None
    config.train_dataloader.update(batch_size=2, num_workers=0, pin_memory=False)
    if "hourglass" in name:
        config.model.backbone.update(stage_channels=[16] * 6, stage_blocks=[1] * 6)
    if "bert" in name:
        config.model.text_encoder.architecture = {"model_type": "bert", "num_hidden_layers": 1}
    if "owlvit" in name:
        config.model.text_encoder.architecture = SMALL_OWLVIT
    return config


class Trained(NamedTuple):
    network: torch.nn.Module
    batch: dict
    model: Predictor  # From the model folder.

    def encode(self, photos, model=None):
        model = model or self.model
        return model.encode_batch(
            photos, [REGIONS] * len(photos) if self.network.takes_candidates else None
        )

    def scores(self, photo, texts, model=None):
        backend = (model or self.model).backend
        with torch.inference_mode():
            encoded = backend.encode_texts(*backend.tokenizer.encode(texts))
            return backend.model.score(photo.features, encoded)


@pytest.fixture(scope="module", params=GROUNDERS)
def stepped(request, scenes, tmp_path_factory):
    """The config's model after one step of its own training."""
    folder = tmp_path_factory.mktemp("contract")
    config = reduced(request.param, folder / "run")
    choose_data(config, [str(scenes)])
    config.data.max_photos = 2
    config.model.frame.size = (
        128 if "hourglass" in request.param or "rerank" in request.param else 64
    )
    runner = RUNNERS.build(config)
    runner.train()
    (folder / "run/model").rename(folder / "moved")
    shutil.rmtree(folder / "run")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("empty"))
        model = mmref.load(folder / "moved", device="cpu", exact=True)
    shutil.rmtree(folder)
    return Trained(runner.model.eval(), next(iter(runner.train_dataloader)), model)


@pytest.fixture(scope="module")
def photos(scenes):
    first, second = map(Image.open, sorted(scenes.parent.glob("photos/val*"))[:2])
    return [first.resize((128, 96)), second.resize((130, 200))]


def assert_close(scores, expected):
    largest = expected.nan_to_num(neginf=0).abs().max().item()
    torch.testing.assert_close(scores, expected, atol=1e-4 * largest, rtol=0)


def test_the_model_folder_is_the_model(stepped, photos):
    original = Predictor(EagerBackend(stepped.network, torch.device("cpu")))
    expected = stepped.scores(stepped.encode(photos, original)[0], TEXTS, original)
    photo = stepped.encode(photos)[0]
    assert_close(stepped.scores(photo, TEXTS), expected)
    ((x1, y1, x2, y2),) = [
        answer.box
        for answer in stepped.model.ground(photo, stepped.model.encode_texts("the shape", True))
    ]
    assert 0 <= x1 < x2 <= 128
    assert 0 <= y1 < y2 <= 96


def test_an_answer_does_not_depend_on_its_companions(stepped, photos):
    (alone,) = stepped.encode(photos[:1])
    expected = torch.cat([stepped.scores(alone, [text]) for text in TEXTS])
    assert not torch.equal(expected[0], expected[2])
    assert_close(stepped.scores(stepped.encode(photos[::-1])[1], TEXTS[::-1]).flip(0), expected)


def test_the_backbone_runs_once_a_photo(stepped, photos):
    counts = []

    def counting(network):
        backbone = network.image_network()[0]
        return backbone.register_forward_hook(
            lambda module, inputs, output: counts.append(len(inputs[0]))
        )

    with counting(stepped.model.backend.model):
        stepped.model.ground(
            stepped.encode(photos[:1])[0], stepped.model.encode_texts(TEXTS * 50, True)
        )
    assert sum(counts) == 1
    counts.clear()
    with counting(stepped.network), torch.no_grad():
        stepped.network(**stepped.network.data_preprocessor(stepped.batch), mode="loss")
    assert sum(counts) <= 2  # A frozen backbone's features may come from the cache.
    assert sum(len(sample.expressions) for sample in stepped.batch["data_samples"]) > 20


def test_every_trainable_parameter_gets_a_gradient(stepped):
    network = stepped.network.train()
    losses = network(**network.data_preprocessor(stepped.batch, True), mode="loss")
    trainable = {name: x for name, x in network.named_parameters() if x.requires_grad}
    gradients = torch.autograd.grad(sum(losses.values()), [*trainable.values()], allow_unused=True)
    faulty = [
        name
        for name, x in zip(trainable, gradients, strict=True)
        if x is None or not x.isfinite().all()
    ]
    assert faulty == []


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_trains_predicts_and_starts_its_grounder(name, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("mmref.datasets.coco.held_out_photo_ids", lambda *arguments: {2})
    names = [f"train_{number:05}.png" for number in range(3)]
    coco = {
        "images": [
            {"id": n, "file_name": x, "width": 128, "height": 128} for n, x in enumerate(names)
        ],
        "annotations": [
            {"id": n, "image_id": n, "category_id": 1, "bbox": [9, 9, 100, 100], "area": 10000}
            for n in range(3)
        ],
        "categories": [{"id": 1, "name": "person"}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    config = reduced(name, tmp_path / "detector")
    dataset = config.train_dataloader.dataset
    dataset.update(
        ann_file=str(tmp_path / "coco.json"), data_prefix={"img": str(scenes.parent / "photos")}
    )
    for step in dataset.pipeline:
        step.update(dict.fromkeys({"scale", "crop_size"} & step.keys(), (128, 128)))
    if "train_cfg" in config.model:
        config.model.train_cfg.rcnn.sampler.num = config.model.test_cfg.rpn.max_per_img = 4
    runner = RUNNERS.build(config)
    runner.train()
    assert len(runner.train_dataloader.dataset) == 2
    batch = next(iter(runner.train_dataloader))
    for sample in batch["data_samples"]:
        sample.set_metainfo({"border": [0, 0, 0, 0]})
    with torch.no_grad():
        assert runner.model.eval().test_step(batch)[0].pred_instances.bboxes.shape[1] == 4

    user = next(x for x in GROUNDERS if load_config(x).init_model == f"work_dirs/{name}")
    config = reduced(user, tmp_path / "grounder")
    choose_data(config, [str(scenes)])
    config.data.max_photos, config.model.frame.size = 2, 128
    config.init_model, config.optim_wrapper.optimizer.lr = str(tmp_path / "detector"), 0
    started = dict(read_model(train(config)).build().named_parameters())
    for key, weight in runner.model.named_parameters():
        if not key.startswith("bbox_head."):
            assert torch.equal(started.get(key, started.get(f"detector.{key}")), weight)
    shutil.rmtree(tmp_path)
