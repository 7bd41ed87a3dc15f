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
    from mmref.apis.predictor import Predictor
    from mmref.models import Grounder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_option(parser)
    parser.add_argument("--config", help="time this one-stage config, with random weights")
    parser.add_argument("--photo", type=Path, help="default: a generated 640x480 JPEG")
    parser.add_argument("--runs", type=options.positive_int, default=10, metavar="N")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    options.add_runtime_options(parser)


def _grounder(args: argparse.Namespace, plain: bool) -> "Grounder":
    """The model or its reference. An export's reference is the same network with random weights."""
    import mmref.plugin  # noqa: F401
    from mmref.apis.loading import build_grounder, exported_description, open_model
    from mmref.apis.reference import plain_config, random_model
    from mmref.config.loading import load_config

    exported = exported_description(args.model)
    if not (args.config or exported):
        stored = open_model(args.model)
        config = stored.description.get("model")
        return build_grounder(stored, plain_config(config) if config and plain else config)
    config = exported["model"] if exported else load_config(args.config).model
    return random_model(config, plain)


def measure(args: argparse.Namespace) -> dict:
    from mmref.apis.benchmark import benchmark, sample_photo
    from mmref.apis.loading import exported_description, fast_predictor, load

    def make_reference() -> "Predictor":
        from mmref.apis.reference import plain_predictor
        from mmref.engine.devices import choose_device, set_threads

        set_threads(args.threads)
        return plain_predictor(_grounder(args, plain=True), choose_device(args.device))

    options.import_plugins(args.plugin)
    runtime = {"device": args.device, "exact": args.exact, "threads": args.threads}
    if is_export := exported_description(args.model):
        model = load(args.model, **runtime)
    else:
        model = fast_predictor(_grounder(args, plain=False), **runtime)
    # An export's reference needs torch, and a detector that was trained.
    has_reference = not is_export or (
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
