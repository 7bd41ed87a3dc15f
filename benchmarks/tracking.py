"""Tracking beside grounding each frame, on real clips; and on generated ones where twins cross.

    python benchmarks/tracking.py CLIPS [--model MODEL] [--shapes N] [--cutouts N]

CLIPS is a folder of NAME.mp4, each with a NAME.json that holds a `text`, and `boxes` with
x1, y1, x2, y2 for every frame. Times include decoding. A box is right from an IoU of 0.5.
"""

import argparse
import json
import random
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import mmref
import mmref.plugin
from mmref.apis.predictor import Predictor
from mmref.datasets.scenes.generator import COLOURS, FORMS, SIDE, paint
from mmref.datasets.scenes.language import Shape
from mmref.structures.answers import Answer
from mmref.structures.geometry import box_iou

CUTOUTS = {"cup": ("coffee", (172, 18, 410, 308)), "face": ("astronaut", (172, 66, 276, 182))}
ZOOM = 3  # Of a clip of cut-outs, over one of shapes.

Clip = tuple[list[Image.Image], str, np.ndarray]


def hits(frames: Iterable[list[Answer]], truth: Iterable) -> list[bool]:
    pairs = zip(frames, truth, strict=True)
    return [bool(answer.box and box_iou(answer.box, box) >= 0.5) for (answer,), box in pairs]


def compare(model: Predictor, folder: Path, clock: Callable[[], float]) -> None:
    model.ground(mmref.sample("coffee"), "the cup")  # The first call is slow.
    print(f"{'Clip':<12}{'Frames':>7}{'Right, each':>13}{'tracked':>9}", end="")
    print(f"{'Frames/s, each':>16}{'tracked':>9}{'Ratio':>7}")
    totals = np.zeros(5)
    for video in sorted(folder.glob("*.mp4")):
        truth, right, seconds = json.loads(video.with_suffix(".json").read_text()), [], []
        for method in (model.ground_batch, model.track):
            start = clock()
            right.append(sum(hits(method(video, truth["text"]), truth["boxes"])))
            seconds.append(clock() - start)
        totals += (row := [len(truth["boxes"]), *right, *seconds])
        print_row(video.stem, *row)
    print_row("All", *totals)


def print_row(
    name: str, count: float, each: float, tracked: float, slow: float, fast: float
) -> None:
    print(f"{name:<12}{count:>7.0f}{each / count:>13.1%}{tracked / count:>9.1%}", end="")
    print(f"{count / slow:>16.1f}{count / fast:>9.1f}{slow / fast:>7.1f}", flush=True)


def courses(rng: random.Random, size: tuple[int, int]) -> tuple[np.ndarray, str]:
    """Two objects' boxes (frames, 2, 4) as they swap sides, and where the first one starts."""
    shares = np.linspace(-1, 1, rng.randint(24, 60))[:, None]
    side, reach = rng.choice(["left", "right"]), SIDE / 2 - size[0] / 2 - 2
    own = np.array([reach if side == "left" else -reach, rng.uniform(-20, 20)])
    other = np.array([-own[0] * rng.uniform(0.5, 1), rng.uniform(-20, 20)])
    gap = 0, rng.choice([0, rng.uniform(-0.5, 0.5) * size[1]])  # With none, one covers the other.
    corners = np.stack([shares * own, shares * other + gap], 1) + (SIDE - np.array(size)) / 2
    return np.concatenate([corners, corners + size], 2), side


def shapes(rng: random.Random) -> Clip:
    form, colour, side = rng.choice(FORMS), rng.choice(list(COLOURS)), rng.randint(16, 30)
    (boxes, start), order, seed = courses(rng, (side, side)), rng.choice([1, -1]), rng.random()
    frames = [
        paint([Shape(form, colour, "", tuple(box)) for box in pair[::order]], random.Random(seed))
        for pair in boxes.round().astype(int).tolist()
    ]
    return frames, f"the {form} on the {start}", boxes[:, 0]


def cutouts(rng: random.Random) -> Clip:
    name, width = rng.choice(list(CUTOUTS)), rng.randint(22, 32)
    cutout = Image.open(mmref.sample(CUTOUTS[name][0])).crop(CUTOUTS[name][1])
    size = width, round(width * cutout.height / cutout.width)
    cutout = cutout.resize([ZOOM * side for side in size])
    ImageDraw.Draw(oval := Image.new("L", cutout.size)).ellipse((0, 0, *cutout.size), 255)
    blots = np.random.default_rng(rng.getrandbits(32)).integers(90, 170, (12, 12, 3), np.uint8)
    ground = Image.fromarray(blots).resize((ZOOM * SIDE,) * 2, Image.Resampling.BICUBIC)
    (boxes, start), order, frames = courses(rng, size), rng.choice([1, -1]), []
    for pair in (ZOOM * boxes).round().astype(int).tolist():
        frames.append(ground.copy())
        for box in pair[::order]:
            frames[-1].paste(cutout, box[:2], oval)
    return frames, f"the {name} on the {start}", ZOOM * boxes[:, 0]


def cross(model: Predictor, name: str, clips: Iterator[Clip]) -> None:
    results = [hits(model.track(frames, text), truth) for frames, text, truth in clips]
    print(
        f"Crossing {name}, {len(results)} clips: right in {np.concatenate(results).mean():.1%} of "
        f"the frames; at the start of {sum(x[0] for x in results)} clips, and at the end of "
        f"{sum(x[-1] for x in results)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, nargs="?")
    parser.add_argument("--model")
    parser.add_argument("--shapes", type=int, default=10, help="how many clips of shapes")
    parser.add_argument("--cutouts", type=int, default=10, help="and of cut-out photos")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, on one thread")
    args = parser.parse_args()

    model = mmref.load(args.model, threads=args.threads)
    if args.clips:
        compare(model, args.clips, time.process_time if args.cpu_time else time.perf_counter)
    for make, count in ((shapes, args.shapes), (cutouts, args.cutouts)):
        if count:
            cross(model, make.__name__, (make(random.Random(seed)) for seed in range(count)))


if __name__ == "__main__":
    main()
