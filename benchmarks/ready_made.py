"""The bundled models beside plain OWL-ViT, on every kind of sentence that we measure.

    python benchmarks/ready_made.py DATA PHRASES SEVERAL [--models owlvit ready-made realtime ...]

DATA is a `refer` root. PHRASES is a table of everyday noun phrases, and SEVERAL one whose
expressions mean none, one or two objects.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torchvision.ops import box_convert
from transformers import OwlViTForObjectDetection, OwlViTProcessor

import mmref.plugin
from mmref.apis.evaluation import load_records
from mmref.checkpoint.hub import OWLVIT
from mmref.evaluation.figures import PRECISION, SET_PRECISION, summarise
from mmref.evaluation.scoring import score_answers
from mmref.evaluation.statistics import is_hit
from mmref.models.pred_instances import pred_instances
from mmref.models.rerank.owl_source import OwlSource
from mmref.structures.answers import MAX_OBJECTS, Found, distinct_objects
from mmref.structures.records import Record
from mmref.utils.photos import photo_size, read_photo

Answerer = Callable[[str, Sequence[str]], object]
SMALL = 0.001, 0.05  # Of the photo's area.
OWLVIT_THRESHOLD = 0.1  # transformers' default.


def owlvit_alone() -> Answerer:
    """As transformers runs it by default, with duplicate boxes removed."""
    folder = OwlSource(OWLVIT).folder()
    processor = OwlViTProcessor.from_pretrained(folder)
    detector = OwlViTForObjectDetection.from_pretrained(folder).eval()

    @torch.inference_mode()
    def answer(image: str, texts: Sequence[str]) -> object:
        photo = read_photo(image)
        found = detector(
            **processor(text=[list(texts)], images=photo, truncation=True, return_tensors="pt")
        )
        scores, cells = (x.numpy() for x in found.logits[0].T.sigmoid().topk(MAX_OBJECTS))
        boxes = box_convert(found.pred_boxes[0], "cxcywh", "xyxy").numpy()[cells] * (2 * photo.size)
        answers = pred_instances(boxes, scores, False, [[] for _ in texts])
        answers.objects = [
            [Found(*x) for x in distinct_objects(*row, MAX_OBJECTS, OWLVIT_THRESHOLD)]
            for row in zip(boxes, scores, strict=True)
        ]
        return answers

    return answer


def ours(name: str) -> Answerer:
    model = mmref.load(name)

    def answer(image: str, texts: Sequence[str]) -> object:
        encoded = model.encode_texts(texts, allow_unknown=True)
        boxes, scores, _ = model.rank(model.encode(image), encoded, MAX_OBJECTS)
        return pred_instances(boxes, scores, model.backend.finds_sets, encoded.unknown_words)

    return answer


def small_things(record: Record) -> Record:
    """Each small object that is the only one of its category, asked for as "the CATEGORY"."""
    shares = (record.boxes[:, 2:] - record.boxes[:, :2]).prod(1) / np.prod(photo_size(record.image))
    counts = Counter(record.categories)
    rows = [
        row
        for row, name in enumerate(record.categories)
        if counts[name] == 1 and SMALL[0] <= shares[row] <= SMALL[1]
    ]
    texts = tuple(f"the {record.categories[row]}" for row in rows)
    return replace(record, texts=texts, targets=np.array(rows, int))


def read_tests(data: str, phrases: str, several: str) -> dict[str, list[Record]]:
    source = {"type": "ExpressionDataset"}
    val = load_records({**source, "path": data, "split": "val"})
    small = (small_things(record) for record in val if record.set_name == "refcoco")
    return {
        "val": val,
        "small": [record for record in small if record.texts],
        "phrases": load_records({**source, "path": phrases, "split": None}),
        "several": load_records({**source, "path": several, "split": None}),
    }


def scored(answer: Answerer, tests: dict[str, list[Record]]) -> dict[str, list[dict]]:
    """Each photo is asked once, whatever tests it is in."""
    by_photo, rows = defaultdict(list), defaultdict(list)
    for test, records in tests.items():
        for record in records:
            by_photo[record.image].append((test, record))
    for image, parts in by_photo.items():
        answers = answer(image, [text for _, record in parts for text in record.texts])
        start = 0
        for test, record in parts:
            rows[test] += score_answers(record, answers[start : start + len(record.texts)])
            start += len(record.texts)
    return rows


def figures(rows: dict[str, list[dict]]) -> dict[str, str]:
    val, phrases, small = (summarise(rows[test]) for test in ("val", "phrases", "small"))
    shares = {f"Pooled val ({val['expressions']})": val[PRECISION]}
    for name in sorted({row["set"] for row in rows["val"]}):
        shares[f"  {name}"] = np.mean([is_hit(row) for row in rows["val"] if row["set"] == name])
    shares["  at IoU 0.75"] = val["precision@0.75"]
    shares[f"Phrases ({phrases['expressions']})"] = phrases[PRECISION]
    shares[f"Small things ({small['expressions']})"] = small[PRECISION]
    for count, part in summarise(rows["several"], as_sets=True)["by_targets"].items():
        shares[f"Whole set right: {count} ({part['expressions']})"] = part[SET_PRECISION]
    hidden = [not row["objects"] for row in rows["phrases"] if is_hit(row)]
    shares['Right guesses on phrases hidden as "not there"'] = np.mean(hidden)
    return {name: f"{share:.1%}" for name, share in shares.items()} | {
        "Calibration error, pooled val": f"{val['calibration_error']:.3f}",
        "Calibration error, phrases": f"{phrases['calibration_error']:.3f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "phrases", "several"):
        parser.add_argument(name)
    parser.add_argument("--models", nargs="+", default=["owlvit", "ready-made", "realtime"])
    args = parser.parse_args()

    tests = read_tests(args.data, args.phrases, args.several)
    columns = [
        figures(scored(owlvit_alone() if name == "owlvit" else ours(name), tests))
        for name in args.models
    ]
    print("| | " + " | ".join(args.models) + " |")
    for measure in columns[0]:
        print(f"| {measure} | " + " | ".join(column[measure] for column in columns) + " |")


if __name__ == "__main__":
    main()
