"""Serve a web page and an HTTP API."""

import argparse
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from mmref.checkpoint.description import READY_MADE
from mmref.cli import options
from mmref.serve.limits import MB, Limits

if TYPE_CHECKING:
    from mmref.serve.label_store import LabelStore
    from mmref.serve.schemas import Sentences

PACKAGES = ("fastapi", "fastapi-offline", "uvicorn", "python-multipart", "cachetools", "filelock")


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 65535")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_option(parser)
    parser.add_argument(
        "--host", default="127.0.0.1", metavar="H", help="where to listen (default: %(default)s)"
    )
    parser.add_argument(
        "--port", type=_port, default=8000, metavar="P", help="0 takes a free one (default: 8000)"
    )
    parser.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="a public name under which a proxy offers this server; repeat it for several",
    )
    parser.add_argument(
        "--queue",
        type=options.positive_int,
        default=Limits.queue,
        metavar="N",
        help="photos that may wait for the model (default: %(default)s)",
    )
    parser.add_argument(
        "--max-upload",
        type=options.positive_int,
        default=Limits.upload_bytes // MB,
        metavar="MB",
        help="the largest request with a photo (default: %(default)s)",
    )
    options.add_runtime_options(parser)


def serve(
    args: argparse.Namespace, store: "LabelStore | None" = None, first: "Sentences | None" = None
) -> None:
    """With a `store`, the page labels its folder, and the `first` sentences are run over it."""
    from mmref.apis.loading import load
    from mmref.serve.listener import Listener
    from mmref.serve.server import Server

    with Listener(args.host, args.port) as listener:  # A taken port is told before the wait.
        options.import_plugins(args.plugin)
        model = load(args.model, device=args.device, exact=args.exact, threads=args.threads)
        name = Path(args.model).resolve().name if args.model else READY_MADE
        limits = Limits(queue=args.queue, upload_bytes=args.max_upload * MB)
        server = Server(model, name, listener, limits, args.allow_host, store)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: server.stop())
        if first and server.prelabelling:
            server.prelabelling.start(first)
        if not listener.is_loopback:
            print("mmref: warning: Anyone who can reach this port can use it.", file=sys.stderr)
        job = f"Labelling {store.folder.root} with" if store else "Serving"
        print(f"{job} {name} at {listener.url} (Ctrl-C stops)", file=sys.stderr, flush=True)
        server.run()


def run(args: argparse.Namespace) -> None:
    options.require_packages("Serving", *PACKAGES)
    serve(args)
