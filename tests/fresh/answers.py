"""The bundled models' answers on the sample photos. As a script, it checks this install's."""

import json
import subprocess
import sys
from pathlib import Path

SAMPLES = Path(__file__).parents[2] / "mmref/samples"
# Model-labelled, by looking at the photos and before any of mmref's models had answered.
BOXES = {
    "coffee.jpg": {
        "the cup": (172, 18, 410, 308),
        "the spoon": (325, 66, 424, 326),
        "the saucer": (76, 72, 480, 388),
    },
    "astronaut.jpg": {
        "the woman": (20, 15, 365, 512),
        "the flag": (0, 0, 95, 512),
        "the black helmet": (278, 343, 512, 512),
        "the space shuttle": (354, 0, 470, 288),
    },
}
# What each model must get right. Its other boxes overlap these by 0.6 or less.
KNOWN = {
    "ready-made": {*BOXES["astronaut.jpg"], "the cup", "the saucer"},
    "realtime": {"the cup", "the saucer", "the woman", "the flag", "the black helmet"},
}


def iou(first, second):
    def area(x1, y1, x2, y2):
        return max(x2 - x1, 0) * max(y2 - y1, 0)

    shared = area(*map(max, first[:2], second[:2]), *map(min, first[2:], second[2:]))
    return shared / (area(*first) + area(*second) - shared)


def assert_right(photo, printed):
    overlaps = {x["text"]: iou(x["box"], BOXES[photo][x["text"]]) for x in json.loads(printed)}
    assert min(overlaps.values()) > 0.5, overlaps


def check(run, model):
    """`run` takes a command line, and gives what it printed."""
    for photo, boxes in BOXES.items():
        texts = [text for text in boxes if text in KNOWN[model]]
        arguments = [SAMPLES / photo, *texts, "--model", model, "--json"]
        assert_right(photo, run("mmref", "predict", *arguments))


if __name__ == "__main__":
    for name in KNOWN:
        check(lambda *line: subprocess.check_output([sys.executable, "-m", *line]), name)
        print(f"The {name} model is right.")
