"""Fine-tuning that keeps a share of its change."""

import re
import shutil

import pytest
import torch

from mmref.engine.checkpoints import read_checkpoint
from mmref.engine.stored import read_model
from tests.processes import launch

from .parts import assert_same_weights, write_config

EMA = "custom_hooks += [dict(type='EMAHook', momentum=0.2)]\n"


def blending(**options):
    return f"default_hooks = dict(blend=dict(type='BlendHook', **{options}))"


def kept_share(log):
    return int(re.search(r"will keep (\d+)% of the change", log)[1])


@pytest.fixture
def tune(train, tmp_path):
    assert train("start", "--epochs", 1).status == 0
    return lambda name, *arguments, **options: train(
        name, "--init", tmp_path / "start", "--epochs", 2, *arguments, **options
    )


@pytest.mark.parametrize("extra", ["", EMA], ids=["plain", "EMA"])
def test_the_model_lies_that_share_of_the_way_to_a_plain_runs(tune, tmp_path, extra):
    tune("plain", extra=extra)
    tune("blended", extra=extra + blending(shares=[0.25]))
    start, plain, blended = (
        read_model(tmp_path / x).weights for x in ("start", "plain", "blended")
    )
    assert not torch.equal(start["head.bias"], plain["head.bias"])
    for key in (key for key, value in start.items() if value.is_floating_point()):
        torch.testing.assert_close(blended[key], 0.75 * start[key] + 0.25 * plain[key])
    assert_same_weights(tmp_path / "blended/model", tmp_path / "blended/epoch_2.pth")


def test_a_change_that_helps_is_kept_and_one_that_harms_is_not(
    tune, run, trained, scenes, tmp_path
):
    seldom = "optim_wrapper = dict(accumulative_counts=9)\n"  # More steps than a half has.
    for name, extra in (("helped", ""), ("accumulated", seldom)):
        assert kept_share(tune(name, extra=extra + blending()).err) == 100
    config = tmp_path / "harmful.py"
    config.write_text(f"_base_ = [{str(trained / 'rccf_tiny_scenes.py')!r}]\n{blending()}")
    arguments = ["--init", trained, "--epochs", 2, "--work-dir", tmp_path / "harmed"]
    outcome = run("train", config, *arguments, "--cfg-options", "optim_wrapper.optimizer.lr=0.05")
    assert kept_share(outcome.err) == 20


def test_a_stopped_run_is_blended_once_with_the_same_share(tune, tmp_path):
    extra = blending(shares=[0.3, 0.6])
    tune("straight", extra=extra)
    for stop_at in (3, 8):  # The second is the last step.
        with pytest.raises(SystemExit, match="143"):
            tune("stopped", "--resume", stop_at=stop_at, extra=extra)
    shutil.rmtree(tmp_path / "start")
    assert "each half" not in tune("stopped", "--resume", extra=extra).err
    assert_same_weights(tmp_path / "straight", tmp_path / "stopped")


def test_a_run_that_is_cut_short_is_blended_too(tune, tmp_path):
    with pytest.raises(SystemExit, match="143"):
        tune("run", stop_at=4, extra=blending(shares=[0.5]))
    tune("run", "--resume", "--epochs", 1, extra=blending(shares=[0.5]))
    start, reached, ended = (
        read_model(tmp_path / x).weights["head.bias"]
        for x in ("start", "run/epoch_1.pth", "run/model")
    )
    torch.testing.assert_close(ended, (start + reached) / 2)


def test_it_leaves_alone_a_new_model_and_a_large_set(train, tune, tmp_path):
    train("new", "--epochs", 2, extra=blending())
    tune("large", extra=blending(most_photos=15))
    for name in ("new", "large"):
        assert "blend" not in read_checkpoint(tmp_path / name / "epoch_2.pth")


def test_two_processes_choose_as_one_does(tune, scenes, tmp_path):
    alone = tune("alone", extra=blending()).err
    arguments = ["--data", scenes, "--init", tmp_path / "start", "--epochs", 2]
    config = write_config(tmp_path, blending())
    first, _ = launch(2, "train", config, *arguments, "--work-dir", tmp_path / "two")
    losses = [re.findall(r"(\d+\.\d+) at \d+%", log) for log in (alone, first.err)]
    assert len(losses[0]) == 4
    assert [*map(float, losses[1])] == pytest.approx([*map(float, losses[0])], rel=0.01)
