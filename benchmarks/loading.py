"""Time and memory of loading annotations, beside MMDetection's `RefCocoDataset`. Linux only.

    python benchmarks/loading.py data/refer/refcoco

Each measurement runs in a fresh process and counts CPU time. Blank stand-ins of the annotated
sizes take the place of the photos, so that mmref pays for its checks without the real ones.
"""

import argparse
import csv
import functools
import gc
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import mmref.compat  # noqa: F401 (mmdet.datasets does not import without it)

# isort: split
from mmdet.datasets import RefCocoDataset
from mmengine.logging import MMLogger
from PIL import Image

from mmref.datasets.dataset import ExpressionDataset

SPLITS = ("train", "val", "testA", "testB")


def load_ours(folder: Path, photos: Path, splits: Sequence[str]) -> list[Any]:
    return [ExpressionDataset(folder, split, images=photos) for split in splits]


def load_theirs(folder: Path, photos: Path, splits: Sequence[str]) -> list[Any]:
    files = {"ann_file": "instances.json", "split_file": "refs(unc).p"}
    prefix = {"img_path": str(photos)}
    return [
        RefCocoDataset(str(folder), **files, data_prefix=prefix, split=split, text_mode="original")
        for split in splits
    ]


def load_table(table: Path, photos: Path) -> list[Any]:
    return [ExpressionDataset(table, None, images=photos)]


def forked(job: Callable[[], Any]) -> Any:
    """The result of a job that runs in a copy of this process, as a loader's worker does."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=lambda: sender.send(job()))
    process.start()
    sender.close()
    result = receiver.recv()
    process.join()
    return result


def megabytes(file: str, key: str) -> float:
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) * 1024 / 1e6


def measure(load: Callable[[], list[Any]]) -> tuple[float, float, float]:
    """CPU seconds, the peak memory that loading adds, and what one worker's pass copies."""
    gc.collect()
    before, start = megabytes("status", "VmRSS"), time.process_time()
    datasets = load()
    seconds, peak = time.process_time() - start, megabytes("status", "VmHWM") - before

    def one_pass() -> float:
        gc.collect()  # A long-lived worker does this sooner or later, and it touches every object.
        for dataset in datasets:
            for index in range(len(dataset)):
                dataset[index]
        return megabytes("smaps_rollup", "Private_Dirty")

    return seconds, peak, forked(one_pass)


def write_stand_ins(folder: Path, photos: Path, copies: int) -> None:
    """A blank JPEG for each annotated photo, and `copies` other names for the whole folder."""
    photos.mkdir()
    blanks: dict[tuple[int, int], Path] = {}
    for entry in json.loads((folder / "instances.json").read_bytes())["images"]:
        size, file = (entry["width"], entry["height"]), photos / entry["file_name"]
        if size in blanks:
            os.link(blanks[size], file)
        else:
            Image.new("RGB", size).save(blanks.setdefault(size, file))
    for copy in range(copies):
        (photos / str(copy)).symlink_to(photos)


def write_table(folder: Path, table: Path, copies: int) -> int:
    """Write the set's expressions `copies` times, each with its own photo names and texts."""
    records = list(ExpressionDataset(folder, SPLITS, check_photos=False).records())
    with table.open("w", newline="", encoding="utf-8") as handle:
        writer = csv.writer(handle)
        writer.writerow(["image", "text", "x1", "y1", "x2", "y2"])
        for copy in range(copies):
            for record in records:
                name = f"{copy}/{Path(record.image).name}"
                for text, box in zip(record.texts, record.boxes[record.first_targets], strict=True):
                    writer.writerow([name, f"{text} {copy}", *(f"{side:.2f}" for side in box)])
    return copies * sum(len(record.texts) for record in records)


def compare(jobs: Mapping[str, Callable[[], list[Any]]], repeats: int, idle: float) -> None:
    """Run two jobs in turn, and print their medians and the second's ratio to the first."""
    measurements = [functools.partial(measure, job) for job in jobs.values()]
    runs = [[forked(measurement) for measurement in measurements] for _ in range(repeats)]
    medians = [
        [statistics.median(values) for values in zip(*results, strict=True)]
        for results in zip(*runs, strict=True)
    ]
    for name, (seconds, peak, copied) in zip(jobs, medians, strict=True):
        print(f"{name:<32}{seconds:8.2f}{peak:10.0f}{copied - idle:12.0f}")
    first, second = medians
    print(f"{'  ratio':<32}{second[0] / first[0]:8.2f}{second[1] / first[1]:10.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="RefCOCO's folder in a refer root")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=int, default=10, help="size of the large table; 0 for none")
    args = parser.parse_args()
    folder = args.folder.resolve()
    MMLogger.get_instance("loading", log_level="ERROR")
    with tempfile.TemporaryDirectory() as scratch:
        photos = Path(scratch, "photos")
        forked(lambda: write_stand_ins(folder, photos, args.scale))
        idle = forked(lambda: measure(list))[2]
        print(f"The process holds {megabytes('status', 'VmRSS'):.0f} MB before loading.")
        print(f"{'':<32}{'CPU s':>8}{'added MB':>10}{'worker MB':>12}", flush=True)
        for title, splits in (("all splits", SPLITS), ("train", SPLITS[:1])):
            loaders = {"RefCocoDataset": load_theirs, "mmref": load_ours}
            jobs = {
                f"{name}, {title}": functools.partial(load, folder, photos, splits)
                for name, load in loaders.items()
            }
            compare(jobs, args.repeats, idle)
        if args.scale:
            jobs = {}
            for copies in (1, args.scale):
                table = Path(scratch, f"{copies}.csv")
                rows = forked(functools.partial(write_table, folder, table, copies))
                jobs[f"mmref, CSV of {rows:,} rows"] = functools.partial(load_table, table, photos)
            compare(jobs, 1, idle)


if __name__ == "__main__":
    main()
