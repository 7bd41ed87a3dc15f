"""Find what each TEXT refers to in photos, folders of photos, videos, cameras or streams."""

import argparse
import json
import sys
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, redirect_stdout
from typing import TYPE_CHECKING

from mmref.cli import options
from mmref.cli.interrupts import deferred_interrupts
from mmref.utils.errors import MMRefError

if TYPE_CHECKING:
    from mmref.apis.encoded import EncodedTexts
    from mmref.apis.predictor import Predictor
    from mmref.cli.photo_sources import LiveSource, PhotoSources
    from mmref.datasets.writers.labelled import Labelled
    from mmref.structures.answers import Answer, Box


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] PHOTO [PHOTO ...] TEXT [TEXT ...]"
    parser.add_argument(
        "photo", metavar="PHOTO", help="a photo, a folder, a video, camera:0 or a stream's address"
    )
    parser.add_argument("texts", nargs="+", metavar="TEXT", help='such as "the left cup"')
    options.add_model_option(parser)
    parser.add_argument("--json", action="store_true", help="print JSON (JSON Lines for many)")
    parser.add_argument(
        "--out",
        metavar="PICTURE",
        help="draw the answers, and why; for several photos, a folder of pictures; for a video, "
        "that or an .mp4",
    )
    parser.add_argument(
        "--top-k", type=options.positive_int, metavar="N", help="give the N best distinct objects"
    )
    parser.add_argument(
        "--min-score",
        type=float,
        metavar="S",
        help="leave out what scores less; 0 gives the best guess even for an absent thing",
    )
    parser.add_argument(
        "--all", action="store_true", help='give every match, even for a singular such as "bottle"'
    )
    parser.add_argument("--masks", action="store_true", help="give each object's mask")
    parser.add_argument(
        "--track", action="store_true", help="follow the objects that each text first meant"
    )
    parser.add_argument(
        "--every",
        type=options.positive_int,
        metavar="N",
        help="with --track, run the model on one frame in N, and sooner when in doubt",
    )
    parser.add_argument(
        "--labels",
        metavar="OUT",
        help="write the objects as labels, with each text a category: .json for COCO; .csv, .tsv "
        "or .jsonl for the plain table; a folder for YOLO",
    )
    parser.add_argument(
        "--format",
        choices=("coco", "yolo", "table"),
        help="of --labels; a folder then gets labels.json for coco, or labels.csv for table",
    )
    options.add_runtime_options(parser)


def _describe(answer: "Answer") -> str:
    from mmref.visualization.drawing import why_no_box

    def place(box: "Box", score: float) -> str:
        return f"[{', '.join(f'{edge:.0f}' for edge in box)}]  score {score:.2f}"

    found = [
        place(x.box, x.score)
        + (f"  mask of {x.cropped_mask.crop().sum():,} pixels" if x.cropped_mask else "")
        for x in answer.objects
    ]
    if not found:
        guess = f"; the best guess is {place(answer.box, answer.score)}" if answer.box else ""
        found = [why_no_box(answer) + guess]
    lines = [f"{answer.text}: {found[0]}", *(f"  and {line}" for line in found[1:])]
    meant = {x.box for x in answer.objects}
    lines += [f"  or {place(*other)}" for other in answer.others if other.box not in meant]
    if answer.unknown_words:
        lines.append(f"  unknown words: {', '.join(answer.unknown_words)}")
    return "\n".join(lines)


def _print(args: argparse.Namespace, heading: dict, answers: list["Answer"]) -> None:
    if args.json:
        rows = [answer.to_json(with_others=bool(args.top_k)) for answer in answers]
        print(json.dumps({**heading, "answers": rows} if heading else rows), flush=True)
    elif not args.labels:
        titles = [f"{key} {value}" for key, value in heading.items()]
        print("\n".join([*titles, *map(_describe, answers)]), flush=True)


def _answer_each(
    args: argparse.Namespace,
    model: "Predictor",
    texts: "EncodedTexts",
    sources: "PhotoSources | LiveSource",
    check_interrupt: Callable[[], None],
) -> Generator["Labelled | None", None, None]:
    """Print and draw each photo's answers, and give them. An unreadable photo gives None."""
    from mmref.cli.answerers import EachAlone, Following
    from mmref.cli.progress import progress
    from mmref.datasets.writers.labelled import Labelled, if_there
    from mmref.utils.photos import read_photo
    from mmref.visualization.drawing import draw_answers, draw_frame, save_picture
    from mmref.visualization.video import VideoWriter

    answerer = (Following if args.track else EachAlone)(args, model, texts)
    with ExitStack() as stack:
        video = sources.video and stack.enter_context(closing(VideoWriter(sources.video)))
        photos = stack.enter_context(closing(sources.read(answerer.prepare)))
        bar = progress(photos, sources.estimate_count, "photo", args.json or not args.labels)
        for item, read in stack.enter_context(bar):
            check_interrupt()
            if isinstance(read, MMRefError):
                print(f"mmref: error: {read}", file=sys.stderr)
                if args.json:
                    line = {**item.heading, "answers": [], "error": str(read)}
                    print(json.dumps(line), flush=True)
                yield None
                continue
            photo, size, answers, reasons = answerer.answer(item, read)
            if args.labels and args.min_score is None and not model.backend.finds_sets:
                answers = list(map(if_there, answers))
            if item.picture:
                save_picture(draw_answers(read_photo(photo), answers, reasons), item.picture)
            _print(args, item.heading, answers)
            if video:
                video.write(draw_frame(read_photo(photo), answers), item.seconds)
            yield Labelled(item.file, size, answers)


def _check_options(args: argparse.Namespace, live: str | None) -> None:
    from mmref.apis.predictor import check_choice

    check_choice(args.top_k or 1, args.min_score)
    if args.format and not args.labels:
        raise MMRefError("--format is that of the labels. Say where they go with --labels OUT.")
    if args.labels and live:
        raise MMRefError("Labels are for photos. Take a live frame's answers from --json.")
    if args.every and not args.track:
        raise MMRefError("--every is for tracking. Add --track, or leave it out.")
    if args.top_k and args.track:
        raise MMRefError(
            "--track has no runners-up. In place of --top-k, --all follows every match."
        )


def run(args: argparse.Namespace) -> int:
    from mmref.apis.loading import load
    from mmref.apis.predictor import no_known_word
    from mmref.checkpoint.description import locate, model_files
    from mmref.cli.arguments import live_argument, split_arguments
    from mmref.cli.label_output import LabelOutput
    from mmref.cli.photo_sources import LiveSource, PhotoSources
    from mmref.utils.words import split_words

    # Mistakes in the input are told before the wait for a model.
    live = live_argument([args.photo, *args.texts])
    paths, sentences = ([], args.texts) if live else split_arguments([args.photo, *args.texts])
    for sentence in sentences:
        split_words(sentence)
    _check_options(args, live)
    weights, labels = model_files(locate(args.model)), None
    if live:
        sources: LiveSource | PhotoSources = LiveSource(live, args.out, weights)
    else:
        sources = PhotoSources(paths, args.out, weights, args.track)
        labels = LabelOutput(args.labels, args.format, args.masks, sources) if args.labels else None

    with redirect_stdout(sys.stderr):
        options.import_plugins(args.plugin)
        model = load(args.model, device=args.device, exact=args.exact, threads=args.threads)
    texts = model.encode_texts(sentences)
    for sentence in sorted(texts.unanswerable):
        if labels:  # They would say that it is in none of the photos.
            raise no_known_word(sentence)
        print(f"mmref: error: {no_known_word(sentence)}", file=sys.stderr)
    if args.masks:
        _ = model.masker  # If it does not load, that is no photo's fault.
    with (
        deferred_interrupts() as check_interrupt,
        closing(_answer_each(args, model, texts, sources, check_interrupt)) as photos,
    ):
        failures = labels.write(photos, sentences) if labels else sum(x is None for x in photos)
        check_interrupt()
    return int(bool(failures or texts.unanswerable))
