"""Configs hold complete data sets, and `data` and `model.frame` still reach them all."""

from pathlib import Path

import pytest
from mmdet.registry import DATASETS
from mmengine.config import Config

from mmref.config.bundled import CONFIG_ROOT, bundled_configs
from mmref.config.data_sets import all_data_sets, complete_loaders, training_data
from mmref.config.loading import choose_data, load_config, override
from mmref.engine.training import train

FIRST_RELEASE = Path(__file__).parents[1] / "stored/v1_configs"
TINY = "rccf/rccf_tiny_scenes.py"
INNER = "_base_.train_dataloader.dataset"
WRAPPERS = {
    "RepeatDataset": f"times=2, dataset={INNER}",
    "ClassBalancedDataset": f"oversample_thr=1e-3, dataset={INNER}",
    "ConcatDataset": f"datasets=[{INNER}, {INNER}]",
}


def child(folder, base, *lines):
    (path := folder / "child.py").write_text("\n".join([f"_base_ = [{str(base)!r}]", *lines]))
    return load_config(str(path))


def wrapping(name):
    return f"train_dataloader = dict(dataset=dict(_delete_=True, type={name!r}, {WRAPPERS[name]}))"


@pytest.mark.parametrize("path", bundled_configs().values(), ids=bundled_configs())
def test_stock_tools_find_the_data_sets_that_mmref_would_use(path, scenes):
    config = Config.fromfile(path)
    if "data" not in config:
        return
    for dataset in all_data_sets(config):
        assert dataset.type == config.data.type
        assert dataset.frame == config.model.frame
        assert list(dataset.get("sets", ())) == list(config.data.get("sets", ()))
        assert dataset.get("scheme") == config.data.get("scheme")
    dataset = (config.get("train_dataloader") or config.test_dataloader).dataset
    dataset.update({"path": str(scenes)} if "path" in dataset else {"train": 2, "val": 1})
    sample = DATASETS.build(dataset)[0]["data_samples"]
    assert min(sample.placement.canvas_size) == config.model.frame.size


@pytest.mark.parametrize("root", [CONFIG_ROOT, FIRST_RELEASE], ids=["bundled", "first release"])
@pytest.mark.parametrize("wrapper", [None, *WRAPPERS])
def test_shortcuts_reach_the_data_set_in_any_wrapper(root, wrapper, tmp_path):
    config = child(
        tmp_path, root / TINY, "data = dict(val=2)", wrapping(wrapper) if wrapper else ""
    )
    override(config, {"data.train": 5, "data.max_photos": 3, "model.frame.size": 64})
    complete_loaders(config)
    dataset = DATASETS.build({**config.train_dataloader.dataset, "_scope_": "mmdet"})
    assert len(dataset) == (6 if wrapper in ("RepeatDataset", "ConcatDataset") else 3)
    assert dataset[0]["inputs"].shape == (64, 64, 3)
    assert training_data(config) == config.data


def test_a_loaders_own_values_are_kept_until_the_command_line_names_others(tmp_path):
    config = child(
        tmp_path,
        CONFIG_ROOT / "rccf/rccf_dla34_refcoco.py",
        'data = dict(path="mine", sets=["refcoco", "refcocog"])',
        'train_dataloader = dict(dataset=dict(path="more"))',
        'val_dataloader = dict(dataset=dict(path="data/refer", sets=["refcoco"]))',
    )
    for _ in range(2):
        complete_loaders(config)
        found = [(dataset.path, len(dataset.sets)) for dataset in all_data_sets(config)]
        assert found == [("more", 2), ("data/refer", 1), ("mine", 2)]
    assert training_data(config) == {**config.data, "path": "more"}
    choose_data(config, ["other"])
    complete_loaders(config)
    assert {dataset.path for dataset in all_data_sets(config)} == {"other"}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_model_trains_on_wrapped_data_with_stock_steps(wrapper, scenes, tmp_path):
    steps = [
        {"type": "LoadImageFromFile"},
        {"type": "LoadAnnotations"},
        {"type": "PhotoMetricDistortion"},
        {"type": "RandomResize", "scale": (128, 128), "ratio_range": (0.8, 1.2)},
        {"type": "RandomCrop", "crop_size": (120, 120)},
        {"type": "RandomFlip", "prob": 0.5},
        {"type": "PackExpressions"},
    ]
    config = child(tmp_path, CONFIG_ROOT / TINY, f"{INNER}.pipeline = {steps}", wrapping(wrapper))
    choose_data(config, [str(scenes)])
    options = {"data.max_photos": 4, "train_cfg.max_epochs": 1, "work_dir": str(tmp_path / "run")}
    override(config, options)
    assert str(scenes) in (train(config) / "config.json").read_text()


def test_browsing_draws_a_picture_for_each_sample(tmp_path):
    from tools.browse_dataset import main

    options = ["--cfg-options", "data.train=2", "data.val=1"]
    main(["rccf_tiny_scenes", "--output-dir", str(tmp_path), *options])
    assert len(list(tmp_path.glob("*.jpg"))) == 2
