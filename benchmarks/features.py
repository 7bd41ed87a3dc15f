"""Each way to ask, on a thumbnail and a 12-megapixel JPEG, with 1 and 100 expressions, and masks.

python benchmarks/features.py [--model MODEL] [--runs 3]
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from itertools import count, product
from pathlib import Path

from PIL import Image
from serving import connect, serving

import mmref
from mmref.apis.benchmark import processor_name, time_in_turn

COLOURS = "red blue green white black brown yellow pink grey orange"
THINGS = "cup spoon plate table bowl chair bottle book phone hat"
TEXTS = [f"the {x} {y} on the left" for x, y in product(COLOURS.split(), THINGS.split())]
TEXTS[0] = "the cup"  # It is there, so it gets a mask.
THUMBNAIL, LARGE = (160, 120), (4000, 3000)
CASES = [
    *((size, texts, False) for texts in (1, 100) for size in (THUMBNAIL, LARGE)),
    *((size, 1, True) for size in (THUMBNAIL, LARGE)),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ready-made")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    model, calls = mmref.load(args.model), count()

    def over_http(photo: Path, texts: list[str], masks: bool) -> None:
        # Bytes after a JPEG's end make it a new photo to the server, which keeps those it has seen.
        files = {"photo": photo.read_bytes() + b"%d" % next(calls)}
        fields = {"text": texts, "masks": masks, "min_score": 0}
        client.post("/ground", files=files, data=fields).raise_for_status()

    def in_a_shell(photo: Path, texts: list[str], masks: bool) -> None:
        options = ["--model", args.model, "--min-score", "0", *["--masks"] * masks]
        command = [sys.executable, "-m", "mmref", "predict", photo, *texts, *options]
        subprocess.run(command, capture_output=True, check=True)

    def in_python(photo: Path, texts: list[str], masks: bool) -> None:
        model.ground(photo, texts, min_score=0, masks=masks)

    print(f"{processor_name()}; {model.backend.name}\n{'ms':<36}  Python    HTTP   Shell")
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving("serve", "--model", args.model) as (url, _),
    ):
        client, photo = connect(url), Path(scratch, "photo.jpg")
        for size, texts, masks in CASES:
            Image.open(mmref.sample()).resize(size).save(photo, quality=92)
            ways = in_python, over_http, in_a_shell
            jobs = {way.__name__: partial(way, photo, TEXTS[:texts], masks) for way in ways}
            times = (f"{x['median']:>8.0f}" for x in time_in_turn(jobs, args.runs).values())
            case = f"{size[0]}x{size[1]}, {texts} expressions" + ", masks" * masks
            print(f"{case:<36}{''.join(times)}", flush=True)


if __name__ == "__main__":
    main()
