"""Label a folder of photos on a web page, with a model's help."""

import argparse
import sys
from pathlib import Path

from mmref.cli import options, serve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, metavar="FOLDER", help="each change is saved to labels.csv in it"
    )
    parser.add_argument(
        "texts", nargs="*", metavar="TEXT", help="a sentence to run over every photo, for review"
    )
    serve.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    options.require_packages("Labelling", *serve.PACKAGES)
    from mmref.serve.folder import PhotoFolder
    from mmref.serve.label_store import LabelStore
    from mmref.serve.schemas import Sentences, validated

    first = validated(Sentences, {"text": args.texts}) if args.texts else None
    with LabelStore(PhotoFolder(args.folder.expanduser())) as store:
        for reason in store.folder.left_out:
            print(f"mmref: warning: Left out: {reason}", file=sys.stderr)
        serve.serve(args, store, first)
