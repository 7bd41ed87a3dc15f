"""Real processes that share a run through gloo."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mmref.checkpoint.model_folder import read_model
from mmref.datasets.dataset import ExpressionDataset
from tests.processes import Job, command, free_port, launch

from .parts import assert_same_weights, pipeline, write_config

TOOLS = Path(__file__).parents[2] / "tools"
RATE = 0.01
PLAIN_STEPS = f"""
optim_wrapper = dict(_delete_=True, type="OptimWrapper", optimizer=dict(type="SGD", lr={RATE}))
param_scheduler = []
custom_hooks += [dict(type="FixedStatistics")]
val_cfg = val_dataloader = val_evaluator = None
"""


@pytest.mark.parametrize("method", ["rccf", "mutatt", "rerank"])
def test_every_method_trains_on_two_processes(scenes, tmp_path, method):
    """A parameter without a gradient would stop the second step."""
    arguments = ["train", f"{method}_tiny_scenes", "--data", scenes, "--work-dir", tmp_path]
    options = ["train_dataloader.batch_size=2", "data.max_photos=9", "find_unused_parameters=False"]
    first, _ = launch(2, *arguments, "--epochs", 1, "--cfg-options", *options)
    assert "precision@0.5" in first.err
    assert all(weight.isfinite().all() for weight in read_model(tmp_path).weights.values())


def one_step_by_hand(start, scenes, skipped):
    """One step of plain descent on the mean loss of all expressions, a photo at a time."""
    model = start.build()
    steps = [{"type": "LoadPhoto"}, {"type": "FitPhoto", "frame": {"size": 32}}]
    steps = [{**x, "_scope_": "mmdet"} for x in (*steps, {"type": "PackExpressions"})]
    photos = ExpressionDataset(scenes, "train", pipeline=steps)
    samples = [photos[number] for number in range(16) if number not in skipped]
    counts = [len(sample["data_samples"].expressions) for sample in samples]
    assert len(set(counts)) > 2
    for sample in samples:
        inputs = [sample["inputs"]], [sample["data_samples"]]
        losses = model.compute_loss(*model.extract_feat(*inputs), inputs[1])
        (sum(losses.values()) / sum(counts)).backward()
    return {name: x.detach() - RATE * x.grad for name, x in model.named_parameters()}


@pytest.mark.parametrize(
    ("processes", "batch_size", "skipped"),
    [(1, 5, []), (2, 8, [3]), (3, 1, [0, 7])],
    ids=["accumulated", "two processes", "three processes, padded and accumulated"],
)
def test_every_expression_weighs_the_same(train, scenes, tmp_path, processes, batch_size, skipped):
    train("start", "--epochs", 1)
    config = write_config(tmp_path, PLAIN_STEPS, pipeline({"type": "Skip", "numbers": skipped}))
    arguments = ["train", config, "--data", scenes, "--init", tmp_path / "start", "--epochs", 1]
    options = [f"train_dataloader.{batch_size=}", "optim_wrapper.accumulative_counts=8"]
    launch(processes, *arguments, "--work-dir", tmp_path / "run", "--cfg-options", *options)
    expected = one_step_by_hand(read_model(tmp_path / "start"), scenes, skipped)
    weights = read_model(tmp_path / "run").weights
    torch.testing.assert_close({key: weights[key] for key in expected}, expected, atol=1e-6, rtol=0)


def test_two_processes_that_are_stopped_end_with_the_same_weights(scenes, tmp_path):
    def train(work_dir, stop_at=None, status=0):
        watcher = f"custom_hooks += [dict(type='Watcher', stop_at={stop_at})]"
        config = write_config(tmp_path, watcher, "optim_wrapper = dict(accumulative_counts=2)")
        arguments = ["train", config, "--data", scenes, "--epochs", 2, "--resume", "--cfg-options"]
        options = ["train_dataloader.batch_size=2", "--work-dir", tmp_path / work_dir]
        launch(2, *arguments, *options, status=status)

    train("straight")
    train("stopped", stop_at=5, status=143)
    train("stopped")
    assert_same_weights(tmp_path / "straight", tmp_path / "stopped")


def test_a_loss_that_is_not_finite_stops_every_process(scenes, tmp_path):
    config = write_config(tmp_path, "custom_hooks += [dict(type='Spoiler', photo='00005')]")
    for job in launch(2, "train", config, "--data", scenes, "--work-dir", tmp_path, status=1):
        assert "train_00005.png" in job.err.partition("mmref: error: The loss is")[2]


@pytest.mark.parametrize(("processes", "photos"), [(2, 7), (3, 7), (2, 1)])
def test_any_number_of_processes_scores_alike(run, trained, scenes, tmp_path, processes, photos):
    arguments = ["test", "--model", trained, "--data", scenes, "--exact", "--json"]
    arguments += ["--batch-size", 1, "--cfg-options", f"data.max_photos={photos}", "--out"]
    alone = json.loads(run(*arguments, tmp_path / "alone", "--device", "cpu").out)
    first, *others = launch(processes, *arguments, tmp_path / "shared")
    assert not any(job.out for job in others)
    for key in ("expressions", "precision@0.5", "mean_iou"):
        assert json.loads(first.out)[key] == pytest.approx(alone[key], abs=1e-5)
    asked = [
        [(row["image"], row["text"]) for row in map(json.loads, path.read_text().splitlines())]
        for path in (tmp_path / "alone", tmp_path / "shared")
    ]
    assert asked[0] == asked[1]
    assert len(dict(asked[0])) == photos


def test_slurms_tasks_find_each_other(scenes, tmp_path):
    scontrol = tmp_path / "scontrol"
    scontrol.write_text('#!/bin/sh\n[ "$*" = "show hostnames n[1-2]" ] && echo 127.0.0.1 other\n')
    scontrol.chmod(0o755)
    job = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_NTASKS": 2, "SLURM_LOCALID": 0}
    job |= {"SLURM_STEP_NODELIST": "n[1-2]", "MASTER_PORT": free_port()}
    job["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    arguments = ["train", write_config(tmp_path), "--data", scenes, "--epochs", 1, "--work-dir"]
    arguments += [tmp_path / "run", "--launcher", "slurm", "--device", "cpu"]
    for task in [Job(command, *arguments, SLURM_PROCID=number, **job) for number in range(2)]:
        task.wait()
    assert torch.load(tmp_path / "run/epoch_1.pth")["meta"]["iter"] == 2


@pytest.mark.parametrize("launcher", ["pytorch", "slurm", "mpi"])
def test_a_launcher_that_is_not_there_is_named(train, launcher):
    assert "needs to be started by" in train("run", "--launcher", launcher).refusal()


def test_the_scripts_join_two_machines(scenes, tmp_path):
    """Two torchruns, as if on two machines, train; then one tests."""

    def start(name, *arguments, **variables):
        variables = {"PYTHON": sys.executable, "OMP_NUM_THREADS": 1, "PORT": port, **variables}
        environment = {**os.environ, **{key: str(x) for key, x in variables.items()}}
        words = map(str, [TOOLS / name, "rccf_tiny_scenes", *arguments, "--data", scenes])
        return subprocess.Popen(
            [*words, "--device", "cpu"], env=environment, stdout=subprocess.PIPE
        )

    port, training = free_port(), [1, "--epochs", 1, "--work-dir", tmp_path]
    machines = [start("dist_train.sh", *training, NNODES=2, NODE_RANK=n) for n in range(2)]
    assert [(x.communicate()[0], x.returncode) for x in machines] == [(b"", 0)] * 2
    assert torch.load(tmp_path / "epoch_1.pth")["meta"]["iter"] == 1
    figures = json.loads(start("dist_test.sh", tmp_path, 1, "--json").communicate()[0])
    assert figures["expressions"] == sum(
        len(x.texts) for x in ExpressionDataset(scenes, "val").records()
    )
