"""Mends what MMDetection's own `tools/train.py` does to a config before the runner sees it."""

import argparse
import sys
from pathlib import Path

from mmengine.config import Config, DictAction

from mmref.config.loading import override


def mend_command_line(config: Config) -> None:
    """It takes a misspelt `--cfg-options` key without a word, and `--resume` drops `load_from`."""
    is_stock = Path(sys.argv[0]).name in ("train.py", "test.py")
    if not (is_stock and hasattr(sys.modules["__main__"], "parse_args") and config.filename):
        return
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--cfg-options", nargs="+", action=DictAction, default={})
    meant = Config.fromfile(config.filename)
    override(meant, parser.parse_known_args()[0].cfg_options)
    if config.get("resume") and config.get("init_model") == meant.get("init_model"):
        config.init_model = meant.get("load_from") or meant.get("init_model")
