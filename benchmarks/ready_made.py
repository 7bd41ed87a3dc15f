"""A re-ranking model's precision, calibration and "not there", beside OWL-ViT alone.

    python benchmarks/ready_made.py DATA [--model MODEL] [--owlvit] [--categories NAME ...]

`--set-aside` scores the training photos that only calibrate, which is how settings are chosen.
`--speed [MODEL ...]` times the two bundled models and those instead, beside OWL-ViT and plain RCCF.
"""

import argparse
import random
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.stats import mannwhitneyu
from transformers import OwlViTForObjectDetection, OwlViTProcessor

import mmref.plugin
from mmref.apis.benchmark import EXPRESSIONS, photo_to_box, processor_name, time_in_turn
from mmref.apis.evaluation import load_records
from mmref.apis.predictor import Predictor
from mmref.apis.reference import plain_predictor, random_model
from mmref.checkpoint.hub import OWLVIT
from mmref.config.loading import load_config
from mmref.engine.devices import choose_device
from mmref.evaluation.statistics import calibration_error, precision_interval
from mmref.models.grounders.reranker import is_set_aside
from mmref.models.rerank.owl_source import OwlSource
from mmref.structures.geometry import box_iou
from mmref.structures.records import Record
from mmref.utils.photos import read_photo

Answerer = Callable[[str, Sequence[str]], tuple[np.ndarray, np.ndarray]]


def owlvit_alone() -> Answerer:
    """As transformers runs it by default; each text takes its best box."""
    folder = OwlSource(OWLVIT).folder()
    processor = OwlViTProcessor.from_pretrained(folder)
    detector = OwlViTForObjectDetection.from_pretrained(folder).eval()

    @torch.inference_mode()
    def answer(image: str, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        photo = read_photo(image)
        found = detector(
            **processor(text=[list(texts)], images=photo, truncation=True, return_tensors="pt")
        )
        logits, cells = found.logits[0].max(0)
        centres, sizes = (
            found.pred_boxes[0, cells].numpy().reshape(-1, 2, 2) * photo.size
        ).swapaxes(0, 1)
        return np.hstack([centres - sizes / 2, centres + sizes / 2]), logits.sigmoid().numpy()

    return answer


def ours(model: Predictor) -> Answerer:
    def answer(image: str, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        boxes, scores, _ = model.rank(model.encode(image), model.encode_texts(texts, True), 1)
        return boxes[:, 0], scores[:, 0]

    return answer


def about(record: Record, categories: Sequence[str]) -> Record:
    rows = [row for row, x in enumerate(record.first_targets) if record.categories[x] in categories]
    return replace(
        record, texts=tuple(record.texts[row] for row in rows), targets=record.first_targets[rows]
    )


def report(name: str, answer: Answerer, records: list[Record]) -> None:
    """Each photo is also asked as many expressions about categories that it lacks."""
    everything = [
        (text, r.categories[x])
        for r in records
        for text, x in zip(r.texts, r.first_targets, strict=True)
    ]
    photos: dict[str, list[Record]] = {}
    for record in records:
        photos.setdefault(record.image, []).append(record)
    rows, absent, rng = [], [], random.Random(0)
    for image, parts in photos.items():
        texts = [text for part in parts for text in part.texts]
        present = {category for part in parts for category in part.categories}
        strangers = [text for text, category in everything if category not in present]
        boxes, scores = answer(
            image, texts + rng.sample(strangers, min(len(texts), len(strangers)))
        )
        ious = box_iou(
            boxes[: len(texts)], np.concatenate([x.boxes[x.first_targets] for x in parts])
        )
        sets = [part.set_name for part in parts for _ in part.texts]
        rows += [
            {"image": image, "iou": a, "score": b, "set": c}
            for a, b, c in zip(ious, scores, sets, strict=False)
        ]
        absent += scores[len(texts) :].tolist()
    for label in ("", *sorted({row["set"] for row in rows})):
        part = [row for row in rows if label in ("", row["set"])]
        precision, low, high = precision_interval(part)
        print(
            f"{name}, {label or 'pooled'}: {precision:.1%} ({low:.1%} to {high:.1%}) of {len(part)}"
        )
    scores, hits = np.array([(row["score"], row["iou"] >= 0.5) for row in rows]).T
    auroc = mannwhitneyu(scores, absent).statistic / len(scores) / len(absent)
    print(f"{name}: present against absent, AUROC {auroc:.3f}")
    print(f"{name}: calibration error {calibration_error(scores, hits):.3f}")


def report_speed(image: str, others: Sequence[str]) -> None:
    alone, ready_made, realtime = owlvit_alone(), mmref.load(), mmref.load("realtime")
    rccf = random_model(load_config("rccf_dla34_refcoco").model, plain=True)
    photo = ready_made.encode(image)
    jobs = {
        "OWL-ViT in transformers": lambda: alone(image, EXPRESSIONS[:1]),
        "ready-made": photo_to_box(ready_made, image),
        "a further expression": lambda: ready_made.ground(photo, EXPRESSIONS[1:2]),
        "plain RCCF": photo_to_box(plain_predictor(rccf, choose_device()), image),
        "realtime": photo_to_box(realtime, image),
        **{name: photo_to_box(mmref.load(name), image) for name in others},
    }
    print(processor_name())
    for name, spread in time_in_turn(jobs, 9).items():
        print(f"{name}: {spread['median']:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model")
    parser.add_argument("--owlvit", action="store_true", help="score OWL-ViT alone instead")
    parser.add_argument("--categories", nargs="+", help="only expressions about these")
    parser.add_argument("--set-aside", type=float, metavar="SHARE")
    parser.add_argument("--speed", nargs="*", metavar="MODEL")
    args = parser.parse_args()

    split = {"split": "train", "training": True} if args.set_aside else {"split": "val"}
    records = load_records({"type": "ExpressionDataset", "path": args.data, **split})
    if args.set_aside:
        records = [record for record in records if is_set_aside(record.image, args.set_aside)]
    if args.categories:
        records = [part for record in records if (part := about(record, args.categories)).texts]
    if args.speed is not None:
        report_speed(records[0].image, args.speed)
    elif args.owlvit:
        report("OWL-ViT", owlvit_alone(), records)
    else:
        report("mmref", ours(mmref.load(args.model)), records)


if __name__ == "__main__":
    main()
