"""Write a model as a folder that runs on ONNX Runtime, without torch."""

import argparse
import json
import random
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mmref.checkpoint.description import CONFIG_FILE, read_description
from mmref.cli import options
from mmref.utils.errors import MMRefError
from mmref.utils.files import protect_inputs, staged
from mmref.utils.nested import Json

if TYPE_CHECKING:
    from mmengine.config import Config

    from mmref.models import Grounder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR", help="the folder to write")
    parser.add_argument("--model", help="a model folder, a work directory or a checkpoint")
    parser.add_argument(
        "--masks", action="store_true", help="add the mask model, so that the export gives masks"
    )
    parser.add_argument(
        "--int8",
        action="store_true",
        help="quantise the image network, with DATA (default: the model's own), and report "
        "what that costs on its held-out photos",
    )
    parser.add_argument(
        "--calibration-photos",
        type=options.positive_int,
        default=64,
        metavar="N",
        help="for a convolutional network (default: %(default)s)",
    )
    options.add_data_options(parser)
    parser.add_argument(
        "--keep-training-photos",
        action="store_true",
        help="with --int8, score the photos that the model was trained on too",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    options.add_runtime_options(parser)


def _check_is_free(folder: Path) -> None:
    """The folder is replaced whole, so it may hold nothing but an earlier export."""
    if folder.exists() and not folder.is_dir():
        raise MMRefError(f"{folder} is a file. Name a folder for the export.")
    names = {path.name for path in folder.glob("*")}
    export = read_description(folder).get("export") if CONFIG_FILE in names else None
    if names and not (export and names <= {CONFIG_FILE, *export["graphs"]}):
        raise MMRefError(f"{folder} holds other files than an export. Name a new or empty folder.")


def _int8_data(
    args: argparse.Namespace, description: Json, calibrates: bool
) -> tuple["Config", list[str]]:
    """The config to score with, and the photos to calibrate on, if the network needs any."""
    from mmref.apis.evaluation import data_files, data_to_score, load_records
    from mmref.checkpoint.model_folder import stored_config
    from mmref.config.loading import choose_data
    from mmref.datasets.dataset import MissingSplitError

    config = stored_config(description, bool(args.data))
    choose_data(config, args.data, args.images, args.sets, args.scheme)
    config.keep_training_photos = args.keep_training_photos
    protect_inputs(args.out_dir.glob("*"), data_files(config))
    with suppress(MissingSplitError):
        load_records({**config.data, "split": "val"})
        config.test_dataloader.dataset.split = "val"  # Even in a table that names no splits.
    data_to_score(config, description)  # With none, it refuses before the long work.
    if not calibrates:
        return config, []
    try:
        records = load_records({**config.data, "split": "train"})
    except MissingSplitError:
        records = load_records({**config.data, "split": None})
    paths = sorted({record.image for record in records})
    return config, random.Random(0).sample(paths, min(len(paths), args.calibration_photos))


def _make_int8(
    args: argparse.Namespace,
    draft: Path,
    description: Json,
    model: "Grounder",
    data: tuple["Config", list[str]],
) -> Json:
    """Quantise the export in `draft`, and give its figures beside those of fp32."""
    import mmref
    from mmref.apis.evaluation import evaluate_config
    from mmref.deploy.quantisation import quantise_export

    (config, photos), export = data, description["export"]
    quantise_export(model, description, draft, photos)
    exact = mmref.load(args.model, device=args.device, exact=True, threads=args.threads)
    int8 = mmref.load(draft, device="cpu", threads=args.threads)
    can_answer = not export["takes_candidates"] or any(x["detects"] for x in export["steps"])
    candidates = "det" if can_answer else "gt"
    return {
        "calibration_photos": len(photos),
        "fp32": evaluate_config(exact, config, candidates, description=description),
        "int8": evaluate_config(int8, config, candidates, description=description),
    }


def run(args: argparse.Namespace) -> None:
    _check_is_free(args.out_dir)
    options.require_packages("Exporting", "onnx", "onnxscript")
    with redirect_stdout(sys.stderr), staged(args.out_dir) as draft:
        from mmref.apis.loading import SavedModel

        options.import_plugins(args.plugin)
        saved = SavedModel(args.model)
        model = saved.grounder()
        from mmref.deploy.export import export_model, is_convolutional
        from mmref.models.masks import build_masker

        masker = build_masker(saved.masker_config()) if args.masks else None
        data = _int8_data(args, saved.description, is_convolutional(model)) if args.int8 else None
        description = export_model(model, saved.description, draft, masker)
        report = _make_int8(args, draft, description, model, data) if data else {}
    if args.json:
        print(json.dumps({"folder": str(args.out_dir), **report}))
        return
    print(f"Exported to {args.out_dir}. Use it as: mmref predict PHOTO TEXT --model {args.out_dir}")
    if report:
        from mmref.datasets.training_photos import describe_counts
        from mmref.evaluation.figures import PRECISION, SET_PRECISION

        figure = SET_PRECISION if SET_PRECISION in report["int8"] else PRECISION
        name = "Whole sets right" if figure == SET_PRECISION else "Precision at IoU 0.5"
        before, after = (100 * report[key][figure] for key in ("fp32", "int8"))
        print(
            f"{name} on {report['int8']['expressions']:,} expressions: {before:.2f} "
            f"in fp32, {after:.2f} in int8 ({after - before:+.2f} points).",
            *describe_counts(report["int8"]),
            sep="\n",
        )
