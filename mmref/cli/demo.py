"""Generate scenes, train a small RCCF on them, test it, and draw its answers."""

import argparse
import json
import shlex
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from mmref.cli import options

if TYPE_CHECKING:
    from mmref.apis.predictor import Predictor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--work-dir",
        type=Path,
        default=Path("work_dirs/demo"),
        metavar="DIR",
        help="default: %(default)s; a run that is there already is continued",
    )
    parser.add_argument("--epochs", type=options.positive_int, metavar="N", help="a shorter run")
    parser.add_argument(
        "--scenes", type=options.positive_int, metavar="N", help="how many to train on"
    )
    options.add_runtime_options(parser)


def _train_and_test(args: argparse.Namespace) -> tuple["Predictor", list[dict]]:
    import mmref.plugin
    from mmref.apis.evaluation import evaluate_config
    from mmref.config.loading import load_config, set_epochs
    from mmref.engine.devices import set_threads
    from mmref.engine.training import train

    set_threads(args.threads)
    config = load_config("rccf_tiny_scenes")
    config.update(work_dir=str(args.work_dir), device=args.device, resume=True, log_level="ERROR")
    config.update(val_dataloader=None, val_evaluator=None, val_cfg=None)
    config.custom_hooks = [{"type": "ProgressBarHook"}]
    config.data.train = args.scenes or config.data.train
    if args.epochs:
        set_epochs(config, args.epochs)
    model = mmref.load(train(config), device=args.device)
    answers = args.work_dir / "answers.jsonl"
    config.test_evaluator.out_file = str(answers)
    evaluate_config(model, config)
    return model, [json.loads(line) for line in answers.read_text(encoding="utf-8").splitlines()]


def run(args: argparse.Namespace) -> None:
    print("Generating scenes of shapes, then training on them.", file=sys.stderr)
    with redirect_stdout(sys.stderr):
        model, rows = _train_and_test(args)
    from mmref.datasets.scenes.language import KINDS, kind_of
    from mmref.evaluation.figures import summarise
    from mmref.utils.photos import read_photo
    from mmref.visualization.drawing import draw_answers, save_picture, tile

    kinds = {kind: [row for row in rows if kind_of(row["text"]) == kind] for kind in KINDS}
    print("Precision at IoU 0.5 on unseen scenes:")
    for kind, part in {**kinds, "all": rows}.items():
        print(f"  {kind:<10} {summarise(part)['precision@0.5']:6.1%} of {len(part):,} expressions")

    # One expression of each kind, each from another scene.
    shown = [part[10 * number] for number, part in enumerate(kinds.values(), 1)]
    panels = []
    for row in shown:
        photo, text = read_photo(row["image"]), row["text"]
        panels.append(draw_answers(photo, model.ground(photo, text), model.explain(photo, text)))
    save_picture(tile(panels), args.work_dir / "answers.png")
    scene = shutil.copyfile(shown[1]["image"], args.work_dir / "scene.png")
    command = ["predict", str(scene), shown[1]["text"], "--model", str(args.work_dir / "model")]
    print(f"Answers and their heat maps: {args.work_dir / 'answers.png'}")
    print(f"Ask for yourself: mmref {shlex.join(command)}")
