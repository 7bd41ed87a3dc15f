"""The mask model's accuracy from true boxes, and the time that masks add to a photo.

    python benchmarks/masks.py DATA [--model MODEL] [--masker NAME] [--size N] [--exact]

DATA is a JSON Lines table with `image`, `text`, `x1`, `y1`, `x2`, `y2`, and COCO's polygons as
`mask`. Jobs take turns, so that the machine's load falls on both alike.
"""

import argparse
import io
import json
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as coco

import mmref
from mmref.apis.predictor import Predictor

LARGE, OBJECTS, ROUNDS = (4000, 3000), 20, 5


def ious(model: Predictor, path: Path, rows: list[dict]) -> list[float]:
    boxes = [[row[key] for key in ("x1", "y1", "x2", "y2")] for row in rows]
    masks = [found.rle for found in model.segment(path, boxes)]
    truths = [coco.merge(coco.frPyObjects(row["mask"], *masks[0]["size"])) for row in rows]
    return coco.iou(masks, truths, [0] * len(rows)).diagonal().tolist()


def with_masks(model: Predictor, photo: Path | bytes, text: str, boxes: list | None) -> None:
    """From the file to run-length masks: of the answer, or else of `boxes`."""
    encoded = model.encode(photo, masks=True)
    (answer,) = model.ground(encoded, text, masks=boxes is None)
    for found in answer.objects if boxes is None else model.segment(encoded, boxes):
        found.to_json()


def compare(name: str, model: Predictor, jobs: list[tuple], clock: Callable[[], float]) -> None:
    seconds = []
    for photo, text, boxes in [jobs[0], *jobs]:
        for job in (model.ground, partial(with_masks, model, boxes=boxes)):
            start = clock()
            job(photo, text)
            seconds.append(clock() - start)
    plain, masked = 1000 * np.median(np.reshape(seconds, (-1, 2))[1:], 0)
    print(f"{name}: {plain:.0f} ms, and masks add {masked - plain:.0f} ms", end=", ")
    print(f"which is {masked / plain - 1:.2f} times as much")


def large_job(path: Path) -> tuple[bytes, str, list]:
    """The photo enlarged, with boxes whose sides are a tenth to a half of its own."""
    file, random = io.BytesIO(), np.random.default_rng(0)
    Image.open(path).resize(LARGE).save(file, "JPEG", quality=90)
    sides = random.uniform(0.1, 0.5, (OBJECTS, 2))
    corners = random.uniform(0, 1 - sides)
    return file.getvalue(), "thing", (np.hstack([corners, corners + sides]) * (LARGE * 2)).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--masker", dest="pretrained")
    parser.add_argument("--size", type=int, help="the mask model's")
    parser.add_argument("--exact", action="store_true")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, on one thread")
    args = parser.parse_args()

    photos = defaultdict(list)
    for row in map(json.loads, args.data.read_text().splitlines()):
        photos[args.data.parent / row["image"]].append(row)
    masker = {key: value for key in ("pretrained", "size") if (value := getattr(args, key))}
    model = mmref.load(args.model, exact=args.exact, threads=args.threads, masker=masker or None)
    scores = [iou for path, rows in photos.items() for iou in ious(model, path, rows)]
    print(f"mIoU from true boxes: {np.mean(scores):.3f} on {len(scores)} expressions")

    clock = time.process_time if args.cpu_time else time.perf_counter
    jobs = [(path, rows[0]["text"], None) for path, rows in photos.items()]
    compare("A photo and one text", model, jobs, clock)
    compare(f"12 megapixels, {OBJECTS} objects", model, [large_job(jobs[0][0])] * ROUNDS, clock)


if __name__ == "__main__":
    main()
