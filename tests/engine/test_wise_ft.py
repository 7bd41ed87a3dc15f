"""Fine-tuning never ends worse than it began, and its scores are calibrated."""

import json
import re
import shutil

import numpy as np
import pytest
import torch

import mmref
from mmref.checkpoint.checkpoints import read_checkpoint
from mmref.checkpoint.model_folder import read_model
from mmref.cli.main import main
from mmref.datasets.scenes.generator import write_scenes
from mmref.engine.cross_validation import Outcomes
from mmref.engine.hooks.wise_ft import BlendHook
from mmref.evaluation.calibration import fit_calibration
from tests.processes import launch

from .parts import assert_same_weights, write_config

EMA = "custom_hooks += [dict(type='EMAHook', momentum=0.2)]\n"


def blending(**options):
    return f"default_hooks = dict(blend=dict(type='BlendHook', **{options}))"


def kept_share(log):
    return int(re.search(r"will keep (\d+)% of the change", log)[1])


def reported(log):
    found = re.search(r"held-out photos: ([\d.]+)% at the start, ([\d.]+)% after", log)
    return [float(figure) / 100 for figure in found.groups()]


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("others") / "scenes", train=16, val=7, seed=2)


@pytest.fixture
def tune(train, others, tmp_path):
    """From a model that has barely begun, on other photos."""
    config = write_config(tmp_path)
    arguments = ["--data", others, "--epochs", 1, "--work-dir", tmp_path / "start"]
    assert main(["train", *map(str, [config, *arguments])]) == 0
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
    del start["score_calibration"]
    for key in (key for key, value in start.items() if value.is_floating_point()):
        torch.testing.assert_close(blended[key], 0.75 * start[key] + 0.25 * plain[key])
    assert_same_weights(tmp_path / "blended/model", tmp_path / "blended/epoch_2.pth")


@pytest.fixture
def retrain(run, trained, tmp_path):
    """Fine-tune the small RCCF by its own config, which says nothing of fine-tuning."""

    def command(table, epochs, *options):
        arguments = ["--init", trained, "--data", table, "--work-dir", tmp_path / "tuned"]
        options = ["--epochs", epochs, "--cfg-options", "train_dataloader.batch_size=4", *options]
        outcome = run("train", "rccf_tiny_scenes", *arguments, *options)
        assert outcome.status == 0
        return outcome.err

    return command


def rewritten(table, name, change):
    header, *rows = (line.split(",") for line in table.read_text().splitlines())
    path = table.with_name(name)
    path.write_text("\n".join(map(",".join, [header, *filter(None, map(change, rows))])))
    return path


def test_a_change_that_helps_is_kept_and_both_figures_are_the_test_commands(
    retrain, run, trained, others, tmp_path
):
    def named_anew(row):  # Words that the model has never met, for the shapes on the left.
        return row[1] and int(row[4]) < 64 and [row[0], "das linke ding", *row[2:]]

    table = rewritten(others, "new_words.csv", named_anew)
    before, after = reported(retrain(table, 8))
    assert after >= before
    for model, figure in ((trained, before), (tmp_path / "tuned", after)):
        figures = json.loads(
            run("test", "--model", model, "--data", table, "--exact", "--json").out
        )
        assert figures["precision@0.5"] == pytest.approx(figure, abs=0.001)


@pytest.mark.parametrize("most_photos", [1000, 0], ids=["cross-validated", "large"])
def test_a_change_that_harms_leaves_the_starting_answers(
    retrain, model, others, scene, tmp_path, most_photos
):
    def misplaced(row):
        return [*row[:2], "60", "60", "64", "64", "", row[7]] if row[7] == "train" else row

    table = rewritten(others, "misplaced.csv", misplaced) if not most_photos else others
    options = ["optim_wrapper.optimizer.lr=0.5", f"default_hooks.blend.most_photos={most_photos}"]
    log = retrain(table, 2, *options)
    assert "keeps its starting weights" in log
    assert len(set(reported(log))) == 1
    tuned = mmref.load(tmp_path / "tuned", exact=True, device="cpu")
    texts = ["the leftmost shape", "the red circle"]
    assert [x.box for x in tuned.ground(scene, texts)] == [
        x.box for x in model.ground(scene, texts)
    ]


def test_scores_are_calibrated_on_photos_that_were_not_trained_on(
    retrain, run, trained, others, tmp_path
):
    retrain(others, 4)
    fresh = write_scenes(tmp_path / "fresh", train=0, val=60, seed=3)
    errors = [
        json.loads(run("test", "--model", x, "--data", fresh, "--json").out)["calibration_error"]
        for x in (trained, tmp_path / "tuned")
    ]
    assert errors[1] < min(0.08, errors[0] / 2), errors


def test_platt_scaling_finds_the_slope_and_bias_that_made_the_hits():
    random = np.random.default_rng(0)
    logits = random.normal(0, 3, 20_000)
    hits = random.random(len(logits)) < 1 / (1 + np.exp(-(0.5 * logits - 1)))
    scores, photos = 1 / (1 + np.exp(-logits)), np.arange(len(logits))
    assert fit_calibration(scores, hits, photos) == pytest.approx((0.5, -1), abs=0.05)
    assert fit_calibration(scores, hits, photos, slope_only=True)[1] == 0
    assert fit_calibration(scores[:3], hits[:3], photos[:3]) == (1, 0)


def test_a_gain_counts_only_if_it_holds_over_photos():
    def outcomes(ious):
        pairs = zip("aaaaaaaabcde", ious, strict=True)
        return Outcomes.of([{"image": x, "iou": y, "score": 1} for x, y in pairs], as_sets=False)

    start = outcomes([0.1] * 12)
    assert not outcomes([0.9] * 8 + [0.1] * 4).beats(start)
    assert outcomes([0.9] + [0.1] * 7 + [0.9] * 4).beats(start)
    assert not start.beats(start)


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


def test_a_new_model_is_left_alone_and_a_large_set_is_not_cross_validated(train, tune, tmp_path):
    train("new", "--epochs", 2, extra=blending())
    assert "blend" not in read_checkpoint(tmp_path / "new/epoch_2.pth")
    log = tune("large", extra=blending(most_photos=15)).err
    assert "each half" not in log
    assert reported(log)[1] >= reported(log)[0]


def test_a_new_model_on_few_photos_keeps_all_it_learns_and_is_calibrated(
    train, tmp_path, monkeypatch
):
    monkeypatch.setattr("mmref.evaluation.calibration._LEAST_GAIN", 0)
    train("plain", "--epochs", 2)
    train("calibrated", "--epochs", 2, extra=blending(calibrates_below=100))
    plain, calibrated = (read_model(tmp_path / x).weights for x in ("plain", "calibrated"))
    assert not torch.equal(plain.pop("score_calibration"), calibrated.pop("score_calibration"))
    for key in (key for key, value in plain.items() if value.is_floating_point()):
        torch.testing.assert_close(calibrated[key], plain[key])


def test_two_processes_choose_as_one_does(tune, scenes, tmp_path):
    alone = tune("alone", extra=blending()).err
    arguments = ["--data", scenes, "--init", tmp_path / "start", "--epochs", 2]
    config = write_config(tmp_path, blending())
    first, _ = launch(2, "train", config, *arguments, "--work-dir", tmp_path / "two")
    tried = [re.findall(r"(\d+\.\d+)% at \d+%", log) for log in (alone, first.err)]
    assert len(tried[0]) == 5
    assert [*map(float, tried[1])] == pytest.approx([*map(float, tried[0])], abs=1)


def test_a_run_that_adds_sets_reports_the_starting_model_as_it_answered(
    retrain, run, trained, tmp_path
):
    table = write_scenes(tmp_path / "sets", train=4, val=7, seed=2, sets_of_objects=True)
    log = retrain(table, 1, "default_hooks.blend.most_photos=0")
    before, after = reported(log)
    for model, figure in ((trained, before), (tmp_path / "tuned", after)):
        figures = json.loads(
            run("test", "--model", model, "--data", table, "--exact", "--json").out
        )
        assert figures["precision@F1=1"] == pytest.approx(figure, abs=0.001)
    assert after >= before


def test_sets_that_make_a_model_worse_are_dropped(retrain, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(BlendHook, "_precision_without_sets", lambda *_: 1.0)
    table = write_scenes(tmp_path / "sets", train=4, val=3, seed=2, sets_of_objects=True)
    assert "gives one object a text" in retrain(table, 1, "default_hooks.blend.most_photos=0")
    photo, texts = next(table.parent.rglob("val_*.png")), ["the red circle", "the left square"]
    before, after = (mmref.load(x, exact=True) for x in (trained, tmp_path / "tuned"))
    assert not after.backend.finds_sets
    assert after.ground(photo, texts) == before.ground(photo, texts)
