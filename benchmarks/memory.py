"""Resident memory over many predictions, a long video, and a long training run. Linux only.

python benchmarks/memory.py predict --model realtime
python benchmarks/memory.py track --model realtime
python benchmarks/memory.py train rccf_tiny_scenes --epochs 100
"""

import argparse
import io
import itertools
import random
import resource
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

import mmref.plugin
from mmref.cli import train
from mmref.cli.main import build_parser
from mmref.datasets.scenes.generator import arrange, paint
from mmref.engine import training

WORDS = ["the", "left", "right", "red", "blue", "small", "top", "next", "to", "white"]
READINGS = 10


def note_memory(done: int, total: int, label: str) -> None:
    if done % max(1, total // READINGS) == 0:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        megabytes = pages * resource.getpagesize() / 1e6
        print(f"{done:>9,} {label}: {megabytes:,.1f} MB", file=sys.__stdout__, flush=True)


def measure_predictions(args: argparse.Namespace) -> None:
    """Every photo is new and of another size, and every text has a word never seen before."""
    model, rng = mmref.load(args.model), random.Random(0)
    for number in range(1, args.count + 1):
        photo, file = paint(arrange(rng), rng), io.BytesIO()
        photo.resize((rng.randint(200, 800), rng.randint(200, 800))).save(file, "JPEG")
        texts = [
            " ".join(["the", *rng.choices(WORDS, k=rng.randint(1, 12)), f"thing{number}"])
            for _ in range(rng.randint(1, 4))
        ]
        model.ground(file.getvalue(), texts)
        note_memory(number, args.count, "predictions")


def measure_tracking(args: argparse.Namespace) -> None:
    """Shapes leave on one side and come back on the other, and the scene is cut now and then."""
    model, rng = mmref.load(args.model), random.Random(0)
    scenes = (np.array(paint(arrange(rng), rng).resize((480, 480))) for _ in itertools.count())
    frames = (np.roll(scene, 4 * step, 1) for scene in scenes for step in range(200))
    answers = model.track(itertools.islice(frames, args.count), "the circle on the left")
    for number, _ in enumerate(answers, 1):
        note_memory(number, args.count, "frames")


@HOOKS.register_module()
class MemoryHook(Hook):
    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        note_memory(runner.iter + 1, runner.max_iters, "steps")


def measure_training(args: argparse.Namespace) -> None:
    """Validation and checkpoints are part of the run."""
    with tempfile.TemporaryDirectory() as work_dir, redirect_stdout(io.StringIO()):
        options = build_parser().parse_args(["train", *args.arguments, "--work-dir", work_dir])
        config = train.configure(options)
        config.custom_hooks = [*config.get("custom_hooks", ()), {"type": "MemoryHook"}]
        config.log_level = "ERROR"
        training.train(config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(required=True)
    for name, measure, count in (
        ("predict", measure_predictions, 5000),
        ("track", measure_tracking, 10_000),
    ):
        job = jobs.add_parser(name)
        job.add_argument("--model")
        job.add_argument("--count", type=int, default=count)
        job.set_defaults(measure=measure)
    learning = jobs.add_parser("train")
    learning.add_argument("arguments", nargs=argparse.REMAINDER, help="as for mmref train")
    learning.set_defaults(measure=measure_training)
    args = parser.parse_args()
    args.measure(args)


if __name__ == "__main__":
    main()
