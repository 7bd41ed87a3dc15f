"""Saved samples of each stored format, which every later mmref must still open.

    python -m tests.stored.samples NAME

trains `configs/NAME.py` and adds its checkpoint, model folder, export and answers to the folder of
the current format version. The tests find them there. A sample is never made again.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import mmref.plugin
import tests.stored.parts  # noqa: F401
from mmref.checkpoint.description import FORMAT_VERSION
from mmref.cli.main import main

ROOT = Path(__file__).parent
NEWEST = ROOT / f"v{FORMAT_VERSION}"
TABLE, PHOTO = ROOT / "data/table.csv", ROOT / "data/0.png"
TEXTS = ["the red cup", "blue plate"]


def answers(model):
    found = mmref.load(model, exact=True, device="cpu").ground(PHOTO, TEXTS)
    return [[*answer.box, answer.score] for answer in found]


def training(name, work_dir):
    """The command, for the folder of this file: a stored model holds its paths as typed."""
    places = ["--data", "data/table.csv", "--work-dir", work_dir]
    return list(map(str, ["train", f"configs/{name}.py", *places, "--device", "cpu"]))


def make(name):
    sample = NEWEST / name
    sample.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as work_dir, contextlib.chdir(ROOT):
        assert main(training(name, work_dir)) == 0
        shutil.copytree(Path(work_dir, "model"), sample / "model")
        # The one before the last, so that the run can be resumed to the model above.
        shutil.copy(min(Path(work_dir).glob("epoch_*.pth")), sample / "checkpoint.pth")
        assert main(["export", str(sample / "export"), "--model", work_dir]) == 0
        scoring = ["test", "--model", work_dir, "--exact", "--device", "cpu", "--split", "train"]
        assert main([*scoring, "--out", str(sample / "results.jsonl")]) == 0
    rows = (sample / "results.jsonl").read_text(encoding="utf-8")
    (sample / "results.jsonl").write_text(rows.replace(f"{ROOT}/", ""), encoding="utf-8")
    recorded = {part: answers(sample / part) for part in ("model", "checkpoint.pth")}
    (sample / "answers.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    make(sys.argv[1])
