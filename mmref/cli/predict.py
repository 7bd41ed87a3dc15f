"""Find what each TEXT refers to in a photo, in each photo of a folder, or in a video."""

import argparse
import json
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from mmref.cli import options
from mmref.core.errors import MMRefError

if TYPE_CHECKING:
    from mmref.core.photos import PhotoLike
    from mmref.inference.answers import Answer, Box
    from mmref.inference.predictor import EncodedTexts, Predictor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", type=Path, metavar="IMAGE", help="a photo, a folder or a video")
    parser.add_argument("texts", nargs="+", metavar="TEXT", help='such as "the left cup"')
    options.add_model_option(parser)
    parser.add_argument("--json", action="store_true", help="print JSON (JSON Lines for many)")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="PICTURE",
        help="draw the answers, and why; for a folder or a video, a folder of pictures",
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
    args: argparse.Namespace,
    model: "Predictor",
    texts: "EncodedTexts",
    source: "PhotoLike",
    picture: Path | None,
    heading: dict,
) -> None:
    from mmref.core.photos import read_photo
    from mmref.inference.drawing import draw_answers, save_picture

    image = read_photo(source)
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


def run(args: argparse.Namespace) -> int:
    from mmref.core.photos import read_photo
    from mmref.core.words import split_words
    from mmref.inference.loading import load
    from mmref.inference.media import frames_of, is_video, photos_in

    for text in args.texts:  # Mistakes in the input are told before the wait for a model.
        split_words(text)
    if args.out and args.out.resolve() == args.image.resolve():
        raise MMRefError(f"--out {args.out} is the input itself. Choose another name.")
    sources: Iterable[tuple[dict, PhotoLike, str]]
    if args.image.is_dir():
        paths = photos_in(args.image, skipping=args.out)
        sources = (({"image": str(x)}, x, f"{x.relative_to(args.image)}.jpg") for x in paths)
    elif is_video(args.image):
        frames = enumerate(frames_of(args.image))
        sources = (({"frame": number}, frame, f"{number:06}.jpg") for number, frame in frames)
    else:
        sources = [({}, read_photo(args.image), "")]

    with redirect_stdout(sys.stderr):
        options.import_plugins(args.plugin)
        model = load(args.model, device=args.device, exact=args.exact, threads=args.threads)
    texts, status = model.encode_texts(args.texts), 0
    for heading, source, name in sources:
        try:
            photo = read_photo(source)
        except MMRefError as error:  # One damaged photo should not cost the rest of a folder.
            print(f"mmref: error: {error}", file=sys.stderr)
            if args.json:
                print(json.dumps({**heading, "answers": [], "error": str(error)}), flush=True)
            status = 1
        else:
            _answer(args, model, texts, photo, args.out and args.out / name, heading)
    return status
