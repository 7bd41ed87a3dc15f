"""Fetch and unpack the official annotations and photos."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="refcoco, refcoco+, refcocog, refclef, or train2014 for the COCO photos (13 GB); "
        "default: all but refclef, or only the files given with --zip",
    )
    parser.add_argument(
        "--to", type=Path, default=Path("data/refer"), metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument(
        "--zip",
        dest="zips",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="unpack these zips, which you already have",
    )
    parser.add_argument("--mirror", metavar="URL", help="fetch URL/NAME.zip instead")
    parser.add_argument("--keep-zips", action="store_true", help="keep what was downloaded")


def run(args: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

    from mmref.datasets.download import install

    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    with Progress(*columns, console=Console(stderr=True)) as progress:
        install(args.names, args.zips, args.to, progress, args.mirror, args.keep_zips)
    print(f"Ready in {args.to}. `mmref check {args.to}` counts it.")
