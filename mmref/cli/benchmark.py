"""Time a model from photo file to box, beside its plain reference."""

import argparse
import importlib.util
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from mmref.cli import options
from mmref.utils.errors import MMRefError

if TYPE_CHECKING:
    from mmref.apis.loading import SavedModel
    from mmref.apis.predictor import Predictor
    from mmref.models import Grounder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_option(parser)
    parser.add_argument("--config", help="time this one-stage config, with random weights")
    parser.add_argument("--photo", type=Path, help="default: a generated 640x480 JPEG")
    parser.add_argument("--runs", type=options.positive_int, default=10, metavar="N")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    options.add_runtime_options(parser)


def _random_model(config: str, plain: bool) -> "Grounder":
    import mmref.plugin  # noqa: F401
    from mmref.apis.reference import random_model
    from mmref.config.loading import load_config

    return random_model(load_config(config).model, plain)


def _reference(saved: "SavedModel") -> "Grounder":
    """An export's reference is the same network with random weights."""
    import mmref.plugin  # noqa: F401
    from mmref.apis.reference import plain_config, random_model

    config = saved.description["model"]
    return random_model(config, True) if saved.is_export else saved.grounder(plain_config(config))


def measure(args: argparse.Namespace) -> dict:
    from mmref.apis.benchmark import benchmark, sample_photo
    from mmref.apis.loading import SavedModel, fast_predictor

    def make_reference() -> "Predictor":
        from mmref.apis.reference import plain_predictor
        from mmref.engine.devices import choose_device, set_threads

        set_threads(args.threads)
        plain = _reference(saved) if saved else _random_model(args.config, plain=True)
        return plain_predictor(plain, choose_device(args.device))

    options.import_plugins(args.plugin)
    runtime = {"device": args.device, "exact": args.exact, "threads": args.threads}
    if saved := None if args.config else SavedModel(args.model):
        model = saved.predictor(**runtime)
    else:
        model = fast_predictor(_random_model(args.config, plain=False), **runtime)
    # An export's reference needs torch, and a detector that was trained.
    has_reference = not (saved and saved.is_export) or (
        importlib.util.find_spec("mmdet") and not model.backend.takes_candidates
    )
    return benchmark(
        model, make_reference if has_reference else None, args.photo or sample_photo(), args.runs
    )


def format_report(figures: dict) -> str:
    lines = [
        f"{figures['path']}, input size {figures['input_size']}, {figures['processor']}",
        f"{'ms':<20}{'median':>10}{'95th':>10}",
        *(
            f"{name.replace('_', ' '):<20}{times['median']:>10.2f}{times['p95']:>10.2f}"
            for name, times in figures["ms"].items()
        ),
        f"First call: {figures['first_call_ms']:.0f} ms. In batches: "
        f"{figures['photos_per_second_in_batches']:.1f} photos a second.",
    ]
    if figures["peak_memory_mb"] is not None:
        lines[-1] += f" Peak memory: {figures['peak_memory_mb']:,.0f} MB."
    if "speedup" in figures:
        lines.append(f"{figures['speedup']:.2f} times as fast as the plain reference.")
    return "\n".join(lines)


def run(args: argparse.Namespace) -> None:
    if args.model and args.config:
        raise MMRefError("Give either --model or --config.")
    with redirect_stdout(sys.stderr):
        figures = measure(args)
    print(json.dumps(figures) if args.json else format_report(figures))
