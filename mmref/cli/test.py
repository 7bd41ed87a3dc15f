"""Score a model on every expression of a data set."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from mmref.cli import options
from mmref.cli.outputs import check_outputs, model_files
from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath, protect_inputs, staged
from mmref.utils.nested import nested_dicts

if TYPE_CHECKING:
    from mmengine.config import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", metavar="CONFIG", help="a path or a bundled name")
    parser.add_argument("checkpoint", nargs="?", metavar="CHECKPOINT", help="weights for CONFIG")
    options.add_model_option(parser)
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
    parser.add_argument("--out", metavar="FILE", help="write every answer, as JSON Lines")
    parser.add_argument(
        "--report", metavar="FILE", help="write an HTML error report (default: in the --work-dir)"
    )
    parser.add_argument("--show-dir", type=Path, metavar="DIR", help="draw every answer")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    options.add_run_options(parser)
    options.add_runtime_options(parser)


def _configure(args: argparse.Namespace, description: dict) -> "Config":
    from mmref.checkpoint.model_folder import stored_config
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
        config.test_dataloader.dataset.split = args.split[0] if len(args.split) == 1 else args.split
    if args.keep_training_photos:
        config.keep_training_photos = True
    if args.batch_size:
        config.test_dataloader.batch_size = args.batch_size
    report = args.report or (args.work_dir and str(Path(args.work_dir, "report.html")))
    files = {
        key: path for key, path in {"out_file": args.out, "report_file": report}.items() if path
    }
    for _, metric in nested_dicts(config.test_evaluator):
        if metric.get("type") == "GroundingMetric":
            metric.update(files)
    _check_outputs(args, config)
    return config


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
    files.append(args.work_dir and Path(args.work_dir, "test.json"))
    check_outputs(files, [args.work_dir, args.show_dir], inputs())
    if args.show_dir:  # Each picture's name starts with its number.
        protect_inputs(args.show_dir.glob(f"{'[0-9]' * 6}*_*.jpg"), inputs())


def measure(args: argparse.Namespace) -> dict:
    import mmref.plugin  # noqa: F401
    from mmref.apis.evaluation import evaluate_config
    from mmref.apis.loading import SavedModel
    from mmref.engine.distributed import join_processes

    options.import_plugins(args.plugin)
    join_processes(args.launcher, args.device)
    saved = SavedModel(args.checkpoint or args.model)
    config = _configure(args, saved.description)
    predictor = saved.predictor(args.device, args.exact, args.threads, config.get("model"))
    return evaluate_config(predictor, config, args.candidates, args.show_dir, saved.description)


def format_table(figures: dict) -> str:
    """A row for each set and split, and one for all of them; shares are in per cent."""
    from mmref.datasets.training_photos import describe_counts

    rows = {**figures.get("parts", {}), "all": figures}
    keys = dict.fromkeys(key for row in rows.values() for key in row)
    shares = [key for key in keys if key.startswith(("accuracy", "precision", "mean_iou"))]
    cells = [["", "expressions", *shares]]
    for name, row in rows.items():
        percents = (f"{100 * row[key]:.2f}" if key in row else "-" for key in shares)
        cells.append([name, f"{row['expressions']:,}", *percents])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in cells]
    lines.append(
        f"{figures['ms_per_photo']:.1f} ms a photo, {figures['ms_per_expression']:.1f} ms an "
        f"expression. Expressions with unknown words: {figures['with_unknown_words']:,}."
    )
    if "candidates_per_photo" in figures:
        lines.append(f"It chose among {figures['candidates_per_photo']:.1f} objects a photo.")
    if count := figures["unusable_expressions"]:
        lines.append(f"Unusable expressions, counted as misses: {count:,}.")
    return "\n".join([*lines, *describe_counts(figures)])


def run(args: argparse.Namespace) -> None:
    if (args.checkpoint and args.model) or (args.config and not (args.checkpoint or args.model)):
        raise MMRefError("Give either CONFIG and CHECKPOINT, or --model MODEL.")
    with redirect_stdout(sys.stderr):
        figures = measure(args)
    from mmengine.dist import is_main_process

    if is_main_process():
        if args.work_dir:
            with staged(Path(args.work_dir, "test.json")) as draft:
                draft.write_text(json.dumps(figures, indent=1))
        print(json.dumps(figures) if args.json else format_table(figures))
