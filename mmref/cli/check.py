"""Count a data set and report every fault in it."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmref.cli.options import add_source_options
from mmref.cli.outputs import check_outputs

NOTES_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="+", metavar="DATA", help="a refer root, a set's folder or an annotation file"
    )
    add_source_options(parser)
    photos = parser.add_mutually_exclusive_group()
    photos.add_argument("--no-images", action="store_true", help="do not open the photos")
    photos.add_argument("--sheet", metavar="PICTURE", help="draw samples with their boxes here")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(args: argparse.Namespace) -> int:
    from rich.console import Console

    from mmref.datasets.check import check_sources
    from mmref.datasets.sources import open_sources
    from mmref.visualization.contact_sheet import save_contact_sheet
    from mmref.visualization.drawing import check_picture_name

    with Console(stderr=True).status("Checking"):
        sources = open_sources(args.data, args.sets, args.scheme, args.images, with_masks=True)
        if args.sheet:
            check_outputs([args.sheet], [], (file for x in sources for file in x.files()))
            check_picture_name(Path(args.sheet))
        report, records = check_sources(sources, open_photos=not args.no_images)
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        _print_counts(report.get("parts", {sources[0].name: report}))
        _print_findings("note", report["notes"], NOTES_SHOWN)
        _print_findings("fault", report["faults"], len(report["faults"]))
    if args.sheet:
        save_contact_sheet(records, args.sheet)
    return 1 if report["faults"] else 0


def _print_counts(parts: dict[str, Any]) -> None:
    import rich
    from rich.box import SIMPLE
    from rich.markup import escape
    from rich.table import Column, Table

    rows = [counts for part in parts.values() for counts in part["splits"].values()]
    counted = ["photos", "objects", "expressions", "unmentioned"]
    counted += [key for key in ("no_target", "multi_target", "masks") if any(x[key] for x in rows)]
    numbers = (Column(name.replace("_", "\n"), justify="right", no_wrap=True) for name in counted)
    table = Table(
        Column("set", overflow="fold"), "split", *numbers, box=SIMPLE, padding=(0, 0, 0, 1)
    )
    for name, part in parts.items():
        for split, counts in part["splits"].items():
            table.add_row(escape(name), escape(split), *(f"{counts[key]:,}" for key in counted))
    rich.print(table)


def _print_findings(kind: str, findings: Sequence[dict[str, Any]], limit: int) -> None:
    from mmref.datasets.readers.raw import Finding

    print(f"{len(findings):,} {kind}{'s' * (len(findings) != 1)}")
    for finding in findings[:limit]:
        print(f"  {Finding(**finding)}")
    if len(findings) > limit:
        print(f"  and {len(findings) - limit:,} more, which --json lists")
