"""Find what each TEXT refers to in photos, folders of photos, or videos."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from mmref.cli import options
from mmref.utils.errors import MMRefError

if TYPE_CHECKING:
    from mmref.apis.predictor import EncodedTexts, Predictor
    from mmref.cli.photo_sources import Item
    from mmref.structures.answers import Answer, Box


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] PHOTO [PHOTO ...] TEXT [TEXT ...]"
    parser.add_argument("photo", metavar="PHOTO", help="a photo, a folder or a video")
    parser.add_argument("texts", nargs="+", metavar="TEXT", help='such as "the left cup"')
    options.add_model_option(parser)
    parser.add_argument("--json", action="store_true", help="print JSON (JSON Lines for many)")
    parser.add_argument(
        "--out",
        metavar="PICTURE",
        help="draw the answers, and why; for several photos or a video, a folder of pictures",
    )
    parser.add_argument(
        "--top-k", type=options.positive_int, metavar="N", help="give the N best distinct objects"
    )
    parser.add_argument(
        "--min-score", type=float, default=0.0, metavar="S", help="give no box that scores less"
    )
    options.add_runtime_options(parser)


def _describe(answer: "Answer") -> str:
    def place(box: "Box | None", score: float) -> str:
        corners = f"[{', '.join(f'{edge:.0f}' for edge in box)}]" if box else "not found"
        return f"{corners}  score {score:.2f}"

    lines = [f"{answer.text}: {place(answer.box, answer.score)}"]
    lines += [f"  or {place(*other)}" for other in answer.others]
    if answer.unknown_words:
        lines.append(f"  unknown words: {', '.join(answer.unknown_words)}")
    return "\n".join(lines)


def _answer(
    args: argparse.Namespace, model: "Predictor", texts: "EncodedTexts", item: "Item"
) -> bool:
    """Print the answers for one photo, or why it has none. Gives whether it could be read."""
    from mmref.visualization.drawing import draw_answers, save_picture

    heading, image, picture = item
    if isinstance(image, MMRefError):
        print(f"mmref: error: {image}", file=sys.stderr)
        if args.json:
            print(json.dumps({**heading, "answers": [], "error": str(image)}), flush=True)
        return False
    photo = model.encode(image)
    answers = model.ground(photo, texts, args.top_k or 1, args.min_score)
    if picture:
        save_picture(draw_answers(image, answers, model.explain(photo, texts)), picture)
    if args.json:
        rows = [answer.to_json(with_others=bool(args.top_k)) for answer in answers]
        print(json.dumps({**heading, "answers": rows} if heading else rows), flush=True)
    else:
        titles = [f"{key} {value}" for key, value in heading.items()]
        print("\n".join([*titles, *map(_describe, answers)]), flush=True)
    return True


def run(args: argparse.Namespace) -> int:
    from mmref.apis.loading import load
    from mmref.apis.predictor import check_choice, no_known_word
    from mmref.checkpoint.description import locate, model_files
    from mmref.cli.arguments import split_arguments
    from mmref.cli.photo_sources import PhotoSources
    from mmref.cli.progress import progress
    from mmref.utils.words import split_words

    # Mistakes in the input are told before the wait for a model.
    paths, sentences = split_arguments([args.photo, *args.texts])
    for sentence in sentences:
        split_words(sentence)
    check_choice(args.top_k or 1, args.min_score)
    sources = PhotoSources(paths, args.out, model_files(locate(args.model)))

    with redirect_stdout(sys.stderr):
        options.import_plugins(args.plugin)
        model = load(args.model, device=args.device, exact=args.exact, threads=args.threads)
    texts = model.encode_texts(sentences)
    for sentence in sorted(texts.unanswerable):
        print(f"mmref: error: {no_known_word(sentence)}", file=sys.stderr)
    has_failed = bool(texts.unanswerable)
    with progress(sources, sources.estimate_count, "photo") as items:
        for item in items:
            has_failed |= not _answer(args, model, texts, item)
    return int(has_failed)
