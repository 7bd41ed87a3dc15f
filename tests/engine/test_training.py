import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import mmdet
import pytest
import torch
from mmengine.logging import MessageHub
from PIL import ExifTags, Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mmref
from mmref.checkpoint.checkpoints import list_checkpoints
from mmref.checkpoint.model_folder import read_model
from mmref.config.loading import find_config
from tests.processes import Job, script
from tests.stored.samples import TABLE

from .parts import assert_same_weights, pipeline, write_config

STOCK_TOOLS = Path(mmdet.__file__).parent / ".mim/tools"


def test_a_seed_decides_the_weights(train, tmp_path):
    for name, seed in (("first", 1), ("again", 1), ("other", 2)):
        train(name, "--epochs", 1, "--cfg-options", f"randomness.seed={seed}")
    assert_same_weights(tmp_path / "first", tmp_path / "again")
    with pytest.raises(AssertionError):
        assert_same_weights(tmp_path / "first", tmp_path / "other")


def test_a_rotated_photo_trains_and_is_drawn_as_a_viewer_shows_it(run, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for name in ("upright", "turned"):
        folder = shutil.copytree(TABLE.parent, tmp_path / name)
        for path in folder.glob("*.png") if name == "turned" else ():
            Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
        data = ["--data", folder / TABLE.name]
        run("train", write_config(tmp_path), *data, "--epochs", 1, "--work-dir", folder)
        run("test", "--model", folder, *data, "--split", "train", "--show-dir", folder / "shown")
    assert_same_weights(tmp_path / "upright", tmp_path / "turned")
    upright, turned = (x.read_bytes() for x in tmp_path.glob("*/shown/*_0.jpg"))
    assert upright == turned


def test_a_sample_of_the_training_data_does_not_limit_a_test_on_other_data(
    train, run, scenes, tmp_path
):
    train("run", "--epochs", 1, "--cfg-options", "data.max_photos=2")
    for data, photos in (((), 2), (("--data", scenes), 7)):
        run("test", "--model", tmp_path / "run", "--out", tmp_path / "out.jsonl", *data)
        rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
        assert len({row["image"] for row in rows}) == photos


def test_a_frozen_tower_trained_from_scratch_stays_the_models_own(run, scenes, tmp_path):
    options = ["rerank_dinov2_refcoco", "--data", scenes, "--epochs", 1]
    options += ["--cfg-options", "model.frame.size=56", "--work-dir"]
    assert run("train", *options, tmp_path / "first", "--from-scratch").status == 0
    assert run("train", *options, tmp_path / "second", "--init", tmp_path / "first").status == 0
    key = "stage.backbone.network.model.patch_embed.proj.weight"
    assert torch.equal(*(read_model(tmp_path / name).weights[key] for name in ("first", "second")))


def test_a_loss_that_is_not_finite_names_the_photos(train, tmp_path):
    message = train("run", "--cfg-options", "optim_wrapper.optimizer.lr=1e30").refusal()
    assert message.count("train_000") == 4
    assert list_checkpoints(tmp_path / "run") == []


def test_weights_that_are_not_finite_are_never_saved(train, tmp_path):
    last_step = ["train_dataloader.batch_size=16", "optim_wrapper.optimizer.lr=1e300"]
    assert "no longer finite" in train("run", "--cfg-options", *last_step).refusal()
    assert list_checkpoints(tmp_path / "run") == []


@pytest.mark.parametrize(("batch_size", "workers"), [(1, 0), (4, 1)])
def test_skipped_samples_are_counted_across_a_resume(train, batch_size, workers):
    skipping = pipeline({"type": "Skip", "numbers": [0, 3, 4, 9, 15]})
    options = [f"train_dataloader.{x}" for x in (f"{batch_size=}", f"num_workers={workers}")]
    arguments = ["run", "--epochs", 2, "--resume", "--cfg-options", *options]
    with pytest.raises(SystemExit):
        train(*arguments, extra=skipping, stop_at=12 // batch_size)
    log = train(*arguments, extra=skipping).err
    assert re.findall(r"Epoch (\d) skipped 5 of 16 samples", log) == ["1", "2"]
    assert set(re.findall(r"train_000(\d\d)", log)) <= {"00", "03", "04", "09", "15"}


def test_skipping_everything_or_skipping_in_validation_is_an_error(train):
    everything = pipeline({"type": "Skip", "numbers": list(range(16))})
    assert "None for every photo" in train("all", extra=everything).refusal()
    held_out = "val_dataloader = {}\n" + pipeline({"type": "Skip", "numbers": [2]})
    extra = held_out.replace("train_", "val_")
    assert "val_00002.png" in train("val", "--epochs", 1, extra=extra).refusal()


def test_tensorboard_gets_the_losses_and_the_scores(train, tmp_path):
    board = "visualizer = dict(vis_backends=[dict(type='TensorboardVisBackend')])"
    train("run", "--epochs", 1, "--cfg-options", "default_hooks.logger.interval=2", extra=board)
    events = EventAccumulator(str(next(tmp_path.glob("run/*/vis_data")))).Reload()
    assert [event.step for event in events.Scalars("loss")] == [2, 4]
    assert len(events.Scalars("mean_iou")) == 1


def test_the_log_in_memory_does_not_grow_with_the_run(train, monkeypatch):
    monkeypatch.setattr("mmref.engine.loops._REMEMBERED_STEPS", 6)
    train("run", "--epochs", 3)
    assert len(MessageHub.get_current_instance().get_scalar("train/loss").data[0]) == 6


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("train_dataloader.batchsize=2", "Did you mean `batch_size`"),
        ("model.head.fusoin=maximum", "Did you mean `fusion`"),
        ("optim_wraper.optimizer.lr=1", "Did you mean `optim_wrapper`"),
        ("model.head.fusion=sum", "average, maximum, concatenation"),
        ("train_dataloader.batch_size=0", "data loader does not build"),
        ("optim_wrapper.optimizer.type=Adamw", "optimiser does not build"),
        ("visualizer.vis_backends.0.type=Tensorbord", "visualizer does not build"),
        ("default_hooks.logger.type=Loger", "hooks does not build"),
        ("model.frame", "KEY=VALUE"),
    ],
)
def test_a_wrong_option_is_an_error(train, option, message):
    assert message in train("run", "--cfg-options", option).refusal()


def test_an_option_that_a_hook_passes_on_is_taken(train):
    ema = ["default_hooks.ema.type=EMAHook", "default_hooks.ema.momentum=0.5"]
    assert train("run", "--epochs", 1, "--cfg-options", *ema).status == 0


def test_fine_tuning_keeps_known_words_and_adds_the_rest(run, trained, scene, tmp_path):
    table = tmp_path / "mugs.csv"
    table.write_text(f"image,text,x1,y1,x2,y2\n{scene},the crimson mug,5,5,40,40\n")
    options = ["--cfg-options", "optim_wrapper.optimizer.lr=0", "model.head.hidden_channels=8"]
    arguments = ["--data", table, "--init", trained, "--epochs", 1, "--work-dir", tmp_path / "run"]
    outcome = run("train", "rccf_tiny_scenes", *arguments, *options, "model.frame.size=256")
    assert outcome.status == 0
    assert "Skipped, as they do not fit: head.offset.0.bias" in outcome.err
    old, new = read_model(trained), read_model(tmp_path / "run")
    words = [x.description["model"]["text_encoder"]["vocabulary"] for x in (old, new)]
    assert words[1] == [*words[0], "crimson", "mug"]
    key = "text_encoder.embedding.weight"
    assert torch.equal(new.weights[key][:-2], old.weights[key])


def test_mixed_precision_on_a_cpu(train, tmp_path, monkeypatch):
    monkeypatch.setattr("mmref.engine.optim.amp.has_fast_bfloat16", lambda device: True)
    for name, flags in (("fp32", ()), ("bf16", ("--amp",))):
        assert train(name, "--epochs", 1, "--device", "cpu", *flags).status == 0
    exact, mixed = (read_model(tmp_path / x).weights["head.bias"] for x in ("fp32", "bf16"))
    assert mixed.dtype == torch.float32
    assert 0 < abs(exact - mixed) < 0.01


def test_mmdetections_own_scripts_run_our_config(scene, tmp_path):
    config, few = write_config(tmp_path), ["--cfg-options", "data.train=8", "data.val=2"]

    def stock(name, work_dir, *arguments):
        arguments = config, *arguments, "--work-dir", tmp_path / work_dir
        return Job(script, STOCK_TOOLS / name, *arguments).wait()

    stock("train.py", "run", *few, "train_cfg.max_epochs=2")
    assert mmref.load(tmp_path / "run").ground(scene, "the circle")[0].box
    assert "precision@0.5" in stock("test.py", "test", tmp_path / "run/epoch_2.pth", *few).out


def test_mmdetections_own_script_starts_in_a_fresh_process(tmp_path):
    """It imports MMDetection before it reads the config that names the plug-in."""
    command = [sys.executable, STOCK_TOOLS / "train.py", find_config("rccf_tiny_scenes")]
    options = ["--cfg-options", "data.train=8", "data.val=2", "train_cfg.max_epochs=1"]
    subprocess.run([*command, "--work-dir", tmp_path, *options], check=True)
    assert read_model(tmp_path / "model").weights
