"""Timing a model from photo file to box, beside its plain reference."""

import io
import platform
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from mmref.apis.predictor import Predictor
from mmref.samples import EXPRESSIONS
from mmref.utils.photos import PhotoLike, read_photo

BATCH = 8

Job = Callable[[], object]


def sample_photo() -> bytes:
    """A 640x480 JPEG with as much detail to decode as a COCO photo."""
    noise = np.random.default_rng(0).integers(0, 256, (120, 160, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(noise).resize((640, 480), Image.Resampling.BICUBIC).save(
        file, "JPEG", quality=90
    )
    return file.getvalue()


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor()


def peak_memory_mb() -> float | None:
    try:
        import resource
    except ImportError:  # Windows has none.
        return None
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def time_once(job: Job) -> float:
    started = time.perf_counter()
    job()
    return 1000 * (time.perf_counter() - started)


def time_in_turn(jobs: dict[str, Job], runs: int) -> dict[str, dict[str, float]]:
    """Milliseconds for each job. They take turns, so that a busy spell slows them all alike."""
    times = [[time_once(job) for job in jobs.values()] for _ in range(1 + runs)][1:]
    medians, tails = np.percentile(times, [50, 95], axis=0).tolist()
    return {name: {"median": a, "p95": b} for name, a, b in zip(jobs, medians, tails, strict=True)}


def photo_to_box(model: Predictor, photo: PhotoLike, expressions: int = 1) -> Job:
    """Words that the model does not know cost the same as any others."""
    texts = EXPRESSIONS[:expressions]
    return lambda: model.ground(photo, model.encode_texts(texts, allow_unknown=True))


def _stages(model: Predictor, photo: PhotoLike) -> dict[str, Job]:
    def finished(job: Job) -> Job:
        def run_and_wait() -> None:
            job()
            model.backend.wait()

        return run_and_wait

    image = read_photo(photo)
    fitted = model.fit(image)
    encoded, texts = model.encode(image), model.encode_texts(EXPRESSIONS[:1], allow_unknown=True)
    return {
        "decode": lambda: read_photo(photo),
        "resize": lambda: model.fit(image),
        "image_network": finished(lambda: model.encode_fitted([fitted])),
        "text": finished(lambda: model.encode_texts(EXPRESSIONS[:1], allow_unknown=True)),
        "match": lambda: model.ground(encoded, texts),
    }


def benchmark(
    model: Predictor, make_reference: Callable[[], Predictor] | None, photo: PhotoLike, runs: int
) -> dict:
    """The reference is made late, so that it does not count in the model's peak memory."""
    first_call = time_once(photo_to_box(model, photo))
    stages = time_in_turn(_stages(model, photo), runs)
    texts = model.encode_texts(EXPRESSIONS[:1], allow_unknown=True)
    batch = {"batch": lambda: list(model.ground_batch([photo] * BATCH, texts))}
    batch_time = time_in_turn(dict(batch), max(1, runs // BATCH))["batch"]["median"]
    peak = peak_memory_mb()
    jobs = {
        "photo_to_box": photo_to_box(model, photo),
        "eight_expressions": photo_to_box(model, photo, 8),
    }
    if make_reference:
        jobs["plain_reference"] = photo_to_box(make_reference(), photo)
    totals = time_in_turn(jobs, runs)
    figures = {
        "path": model.backend.name,
        "processor": processor_name(),
        "input_size": model.backend.frame.size,
        "runs": runs,
        "first_call_ms": first_call,
        "ms": {**stages, **totals},
        "photos_per_second_in_batches": 1000 * BATCH / batch_time,
        "peak_memory_mb": peak,
    }
    if make_reference:
        figures["speedup"] = totals["plain_reference"]["median"] / totals["photo_to_box"]["median"]
    return figures
