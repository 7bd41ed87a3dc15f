"""What every shipped config must do, at a reduced size."""

import json
import shutil

import pytest
import torch
from mmengine.registry import RUNNERS

from mmref.checkpoint.model_folder import read_model
from mmref.config.bundled import bundled_configs
from mmref.config.loading import choose_data, load_config
from mmref.engine.training import train
from mmref.testing import Contract, one_step_config
from tests.small_owlvit import SMALL_OWLVIT

DETECTORS = [name for name, path in bundled_configs().items() if path.parent.name == "detectors"]
GROUNDERS = [
    name
    for name, path in bundled_configs().items()
    if path.parent.name not in ("detectors", "baselines")
]


def reduced(name, work_dir=None):
    config = one_step_config(name)
    config.work_dir = str(work_dir)
    if "hourglass" in name:
        config.model.backbone.update(stage_channels=[16] * 6, stage_blocks=[1] * 6)
    if "bert" in name:
        config.model.text_encoder.architecture = {"model_type": "bert", "num_hidden_layers": 1}
    if "owlvit" in name:
        config.model.text_encoder.architecture = SMALL_OWLVIT
    return config


class TestBundledConfigs(Contract):
    exports = False  # Too slow for so many. Each method's own tests export it.

    @pytest.fixture(scope="class", params=GROUNDERS)
    @classmethod
    def config(cls, request):
        config = reduced(request.param)
        is_coarse = "hourglass" in request.param or "rerank" in request.param
        config.model.frame.size = min(config.model.frame.size, 128 if is_coarse else 64)
        return config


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
