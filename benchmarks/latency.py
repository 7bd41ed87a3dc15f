"""The bundled models beside what a user would run instead, as ratios within one run.

python benchmarks/latency.py [--model MODEL] [--realtime MODEL] [--runs 9]
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

import mmref.plugin
from mmref.apis.benchmark import Job, photo_to_box, processor_name, sample_photo, time_in_turn
from mmref.apis.reference import plain_predictor, random_model
from mmref.checkpoint.hub import OWLVIT
from mmref.config.loading import load_config
from mmref.models.rerank.owl_source import OwlSource
from mmref.samples import EXPRESSIONS

# As OWL-ViT's model card has it. It is timed both as a function and as a program.
SCRIPT = """
import sys, torch
from PIL import Image
from transformers import OwlViTForObjectDetection, OwlViTProcessor

processor = OwlViTProcessor.from_pretrained(FOLDER)
detector = OwlViTForObjectDetection.from_pretrained(FOLDER)

@torch.inference_mode()
def answer(photo, texts):
    found = detector(**processor(text=[list(texts)], images=Image.open(photo), return_tensors="pt"))
    return found.pred_boxes[0, found.logits[0].argmax(0)]

if __name__ == "__main__":
    print(answer(sys.argv[1], sys.argv[2:]))
"""


def compare(work: str, ours: Job, theirs: Job, other: str, runs: int) -> None:
    times = time_in_turn({"ours": ours, "theirs": theirs}, runs)
    fast, slow = (times[side]["median"] for side in ("ours", "theirs"))
    print(f"{work:<28}{fast:>7.1f} ms   {other:<26}{slow:>7.0f} ms{slow / fast:>7.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ready-made")
    parser.add_argument("--realtime", default="realtime", metavar="MODEL")
    parser.add_argument("--runs", type=int, default=9)
    args = parser.parse_args()

    script, owlvit = f"FOLDER = {str(OwlSource(OWLVIT).folder())!r}\n{SCRIPT}", {}
    exec(script, owlvit)
    model, realtime = (mmref.load(name, device="cpu") for name in (args.model, args.realtime))
    rccf = random_model(load_config("rccf_dla34_refcoco").model, plain=True)
    print(f"{processor_name()}; {model.backend.name}")
    with tempfile.TemporaryDirectory() as scratch:
        photo = Path(scratch, "photo.jpg")
        photo.write_bytes(sample_photo())
        for count in (1, 8):
            ours = photo_to_box(model, photo, count)
            theirs = partial(owlvit["answer"], photo, EXPRESSIONS[:count])
            compare(f"{count} new expressions", ours, theirs, "OWL-ViT in transformers", args.runs)
        theirs = photo_to_box(plain_predictor(rccf, torch.device("cpu")), photo)
        compare("realtime", photo_to_box(realtime, photo), theirs, "plain RCCF", args.runs)
        predict = ["-m", "mmref", "predict", "--device", "cpu", "--model", args.model]
        ours, theirs = (
            partial(
                subprocess.run,
                [sys.executable, *program, photo, EXPRESSIONS[0]],
                capture_output=True,
                check=True,
            )
            for program in (predict, ["-c", script])
        )
        compare("mmref predict", ours, theirs, "a transformers script", max(1, args.runs // 3))


if __name__ == "__main__":
    main()
