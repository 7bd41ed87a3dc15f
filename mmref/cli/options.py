"""Options that several commands share."""

import argparse


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def add_source_options(parser: argparse.ArgumentParser) -> None:
    """The options that go with DATA."""
    parser.add_argument("--images", metavar="DIR", help="where the photos are, if elsewhere")
    parser.add_argument(
        "--set", dest="sets", nargs="+", metavar="NAME", help="sets to use in a refer root"
    )
    parser.add_argument("--scheme", help="split scheme (default: unc; umd for RefCOCOg)")
