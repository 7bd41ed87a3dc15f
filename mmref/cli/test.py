"""Score a model, or a file of answers, on every expression of a data set."""

import argparse
import itertools
import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmref.checkpoint.description import READY_MADE
from mmref.cli import options
from mmref.cli.figures_table import format_table
from mmref.cli.outputs import check_outputs, model_files
from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath, protect_inputs, staged
from mmref.utils.nested import nested_dicts

if TYPE_CHECKING:
    from mmengine.config import Config

    from mmref.apis.loading import SavedModel

_USAGE = "Give either CONFIG and CHECKPOINT, or --model MODEL, or --predictions FILE."


def _score(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", metavar="CONFIG", help="a path or a bundled name")
    parser.add_argument(
        "checkpoint",
        nargs="?",
        metavar="CHECKPOINT",
        help="weights for CONFIG, unless it is a baseline that has its own",
    )
    options.add_model_option(parser)
    parser.add_argument(
        "--predictions",
        metavar="FILE",
        help="score another system's answers: JSON Lines with image, text, and box or objects",
    )
    options.add_data_options(parser)
    parser.add_argument(
        "--split", nargs="+", metavar="NAME", help="default: val; 'all' is every held-out split"
    )
    parser.add_argument(
        "--keep-training-photos",
        action="store_true",
        help="score the photos that the model was trained on too",
    )
    parser.add_argument(
        "--batch-size", type=options.positive_int, metavar="N", help="photos a step"
    )
    parser.add_argument(
        "--candidates",
        default="det",
        metavar="{gt,det,FILE}",
        help="what a two-stage model chooses among: the annotated objects, its own detections "
        "(default), or those in a file",
    )
    parser.add_argument(
        "--min-score",
        type=_score,
        metavar="S",
        help='leave out the objects that score less, so that any model can say "not there"',
    )
    parser.add_argument("--masks", action="store_true", help="score the objects' masks too")
    parser.add_argument("--out", metavar="FILE", help="write every answer, as JSON Lines")
    parser.add_argument(
        "--report", metavar="FILE", help="write an HTML error report (default: in the --work-dir)"
    )
    parser.add_argument("--show-dir", type=Path, metavar="DIR", help="draw every answer")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    options.add_run_options(parser)
    options.add_runtime_options(parser)


def _split(args: argparse.Namespace) -> str | list[str] | None:
    return args.split[0] if args.split and len(args.split) == 1 else args.split


def _configure(args: argparse.Namespace, description: dict) -> "Config":
    from mmref.checkpoint.model_folder import stored_config
    from mmref.config.data_sets import data_sets
    from mmref.config.loading import choose_data, load_config, override

    config = (
        load_config(args.config) if args.config else stored_config(description, bool(args.data))
    )
    if not config.get("test_dataloader"):
        raise MMRefError(
            f"{args.config} has no test data: it only trains a part for other configs."
        )
    choose_data(config, args.data, args.images, args.sets, args.scheme)
    override(config, options.parse_overrides(args.cfg_options))
    if args.split:
        for dataset in data_sets(config.test_dataloader.dataset):
            dataset["split"] = _split(args)
    if args.keep_training_photos:
        config.keep_training_photos = True
    if args.batch_size:
        config.test_dataloader.batch_size = args.batch_size
    files = {"out_file": args.out, "report_file": _report_file(args)}
    for _, metric in nested_dicts(config.test_evaluator):
        if metric.get("type") == "GroundingMetric":
            metric.update({key: path for key, path in files.items() if path})
            metric["model_name"] = args.checkpoint or args.model or args.config or READY_MADE
    _check_outputs(args, config)
    return config


def _report_file(args: argparse.Namespace) -> str | None:
    return args.report or (args.work_dir and str(Path(args.work_dir, "report.html")))


def _figures_file(args: argparse.Namespace) -> Path | None:
    return Path(args.work_dir, "test.json") if args.work_dir else None


def _check_outputs(args: argparse.Namespace, config: "Config") -> None:
    from mmref.apis.evaluation import data_files
    from mmref.config.loading import config_files, find_config

    def inputs() -> Iterator[StrPath]:
        yield from model_files(args.checkpoint or args.model)
        yield from config_files(find_config(args.config)) if args.config else ()
        yield from filter(None, (sys.modules[name].__file__ for name in args.plugin))
        if args.candidates not in ("gt", "det"):
            yield Path(args.candidates).expanduser()
        yield from data_files(config)

    metrics = [metric for _, metric in nested_dicts(config.test_evaluator)]
    files = [metric.get(key) for metric in metrics for key in ("out_file", "report_file")]
    check_outputs([*files, _figures_file(args)], [args.work_dir, args.show_dir], inputs())
    if args.show_dir:  # Each picture's name starts with its number.
        protect_inputs(args.show_dir.glob(f"{'[0-9]' * 6}*_*.jpg"), inputs())


def _test_model(args: argparse.Namespace) -> dict | None:
    """The figures, on the first process only."""
    from mmengine.dist import is_main_process

    import mmref.plugin  # noqa: F401
    from mmref.apis.evaluation import evaluate_config
    from mmref.apis.loading import SavedModel
    from mmref.engine.distributed import join_processes

    options.import_plugins(args.plugin)
    join_processes(args.launcher, args.device)
    name = args.checkpoint or args.model
    saved = SavedModel(name) if name or not args.config else None
    config = _configure(args, saved.description if saved else {})
    model = _build_model(args, config, saved)
    description = saved.description if saved else None
    figures = evaluate_config(
        model, config, args.candidates, args.show_dir, description, args.min_score, args.masks
    )
    return figures if is_main_process() else None


def _build_model(args: argparse.Namespace, config: "Config", saved: "SavedModel | None") -> Any:
    from mmref.apis.loading import fast_predictor
    from mmref.checkpoint.model_folder import build_model, read_model
    from mmref.config.overrides import registered
    from mmref.engine.devices import choose_device, set_threads
    from mmref.structures.geometry import Frame

    wanted = config.get("model") or {}
    kind = next(iter(registered(wanted.get("type"))), None)
    if saved is None:
        if getattr(kind, "needs_checkpoint", True):
            raise MMRefError(_USAGE)
        return fast_predictor(build_model(wanted), args.device, args.exact, args.threads)
    if getattr(kind, "fuses_early", False):
        set_threads(args.threads)
        return read_model(saved.source).build(wanted).to(choose_device(args.device))
    predictor = saved.predictor(args.device, args.exact, args.threads, config.get("model"))
    if "frame" in wanted and Frame(**wanted["frame"]) != predictor.backend.frame:
        raise MMRefError(
            f"{saved.source} takes {predictor.backend.frame}, and the config has another "
            "model.frame. Give the config that it was exported from, or only --model."
        )
    return predictor


def _test_predictions(args: argparse.Namespace) -> dict:
    from mmref.apis.predictions import PredictionsFile

    for_models = {
        "CONFIG": args.config,
        "--model": args.model,
        "--cfg-options": args.cfg_options,
        "--show-dir": args.show_dir,
        "--candidates": args.candidates != "det",
        "--launcher": args.launcher != "none",
        "--keep-training-photos": args.keep_training_photos,
    }
    if given := [name for name, value in for_models.items() if value]:
        raise MMRefError(f"--predictions runs no model, so leave out {' and '.join(given)}.")
    if not args.data:
        raise MMRefError("--predictions needs --data, the annotations to score them against.")
    answers = PredictionsFile(
        args.predictions, args.data, args.sets, args.scheme, args.images, args.masks
    )
    inputs = itertools.chain([answers.file], *(source.files() for source in answers.sources))
    check_outputs([args.out, _report_file(args), _figures_file(args)], [args.work_dir], inputs)
    return answers.score(_split(args), args.out, _report_file(args), args.min_score)


def run(args: argparse.Namespace) -> None:
    if args.checkpoint and args.model:
        raise MMRefError(_USAGE)
    with redirect_stdout(sys.stderr):
        figures = _test_predictions(args) if args.predictions else _test_model(args)
    if figures is None:
        return
    if path := _figures_file(args):
        with staged(path) as draft:
            draft.write_text(json.dumps(figures, indent=1))
    print(json.dumps(figures) if args.json else format_table(figures))
