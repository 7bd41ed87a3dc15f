"""Train a model, and leave it in WORK_DIR/model."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from mmref.cli import options
from mmref.utils.errors import MMRefError

if TYPE_CHECKING:
    from mmengine.config import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a path, or a bundled config's name")
    options.add_data_options(parser)
    parser.add_argument(
        "--epochs", type=options.positive_int, metavar="N", help="rescales the whole schedule"
    )
    start = parser.add_mutually_exclusive_group()
    start.add_argument(
        "--init", metavar="MODEL", help="fine-tune this model; 'none' drops the config's own"
    )
    start.add_argument(
        "--from-scratch", action="store_true", help="start every weight at random; download nothing"
    )
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue from this checkpoint, or from the newest whole one in the work directory",
    )
    parser.add_argument("--amp", action="store_true", help="train in mixed precision")
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate to the batch size"
    )
    options.add_run_options(parser)
    options.add_runtime_options(parser)


def configure(args: argparse.Namespace) -> "Config":
    from mmref.config.loading import choose_data, drop_pretrained, load_config, override, set_epochs

    config = load_config(args.config)
    choose_data(config, args.data, args.images, args.sets, args.scheme)
    override(config, options.parse_overrides(args.cfg_options))
    default_work_dir = config.get("work_dir") or Path("work_dirs", Path(args.config).stem)
    config.work_dir = str(args.work_dir or default_work_dir)
    config.launcher = args.launcher
    if args.device:
        config.device = args.device
    if args.epochs:
        set_epochs(config, args.epochs)
    if args.init or args.from_scratch:
        config.init_model, config.load_from = None if args.init == "none" else args.init, None
    if args.from_scratch:
        drop_pretrained(config)
    if args.resume:
        config.init_model = config.get("load_from") or config.get("init_model")
        config.resume, config.load_from = True, None if args.resume == "auto" else args.resume
    if args.amp:
        config.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
    if args.auto_scale_lr:
        if "base_batch_size" not in config.get("auto_scale_lr", {}):
            raise MMRefError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config.")
        config.auto_scale_lr.enable = True
    return config


def run(args: argparse.Namespace) -> None:
    with redirect_stdout(sys.stderr):
        import mmref.plugin  # noqa: F401
        from mmref.engine.devices import set_threads
        from mmref.engine.training import train

        options.import_plugins(args.plugin)
        set_threads(args.threads)
        train(configure(args))
