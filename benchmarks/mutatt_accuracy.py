"""Two-stage models on pooled val beside two blind baselines, with annotated and DETR's boxes.

    python benchmarks/mutatt_accuracy.py DATA detr.json MODEL...

The detections file is written if it does not exist. DETR was trained on all of COCO, these photos
included, so its column is flattering.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from mmengine.evaluator import Evaluator

import mmref
from mmref.apis.evaluation import (
    CandidateSource,
    PredictorStep,
    candidate_source,
    evaluate,
)
from mmref.datasets.dataset import ExpressionDataset, RecordDataset
from mmref.evaluation.loop import plain_pipeline
from mmref.evaluation.metric import GroundingMetric
from mmref.structures.geometry import box_iou
from mmref.structures.records import Record
from mmref.utils.photos import read_photo

DETECTOR = "facebook/detr-resnet-50"
DETECTOR_SIZE = {"shortest_edge": 480, "longest_edge": 800}  # The smallest it was trained at.


@torch.inference_mode()
def write_detections(records: Sequence[Record], file: Path) -> None:
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    processor = AutoImageProcessor.from_pretrained(DETECTOR, size=DETECTOR_SIZE)
    detector = AutoModelForObjectDetection.from_pretrained(DETECTOR).eval()
    rows = []
    for record in {record.image_id: record for record in records}.values():
        photo = read_photo(record.image)
        outputs = detector(**processor(photo, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0.05, [photo.size[::-1]])
        found["boxes"][:, 2:] -= found["boxes"][:, :2]
        columns = (found[key].tolist() for key in ("boxes", "labels", "scores"))
        rows += [
            {"image_id": record.image_id, "bbox": box, "category_id": label, "score": score}
            for box, label, score in zip(*columns, strict=True)
        ]
    file.write_text(json.dumps(rows))


def blind_share(
    records: Sequence[Record],
    source: CandidateSource,
    is_annotated: bool,
    pick: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> float:
    """`pick` turns which candidates are right (Q, K), and their areas, into each text's chance."""
    total = 0.0
    for record in records:
        boxes = source(record).boxes
        if is_annotated:
            right = record.first_targets[:, None] == np.arange(len(boxes))
        else:
            right = box_iou(record.boxes[record.first_targets, None], boxes) >= 0.5
        if len(boxes):
            total += pick(right, (boxes[:, 2:] - boxes[:, :2]).prod(1)).sum()
    return total / sum(len(record.texts) for record in records)


BASELINES = {
    "Random pick (expected)": lambda right, areas: right.mean(1),
    "Largest box": lambda right, areas: right[:, areas.argmax()],
    "Best possible pick": lambda right, areas: right.any(1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a refer root")
    parser.add_argument("detections", type=Path)
    parser.add_argument("models", nargs="*")
    args = parser.parse_args()

    records = list(ExpressionDataset(args.data, "val").records())
    if not args.detections.exists():
        write_detections(records, args.detections)
    annotated, detected = (candidate_source(x, records) for x in ("gt", str(args.detections)))
    print("| | Annotated, accuracy | DETR's, precision@0.5 |\n|---|---|---|")
    for name, pick in BASELINES.items():
        shares = (
            blind_share(records, annotated, True, pick),
            blind_share(records, detected, False, pick),
        )
        print(f"| {name} | {shares[0]:.1%} | {shares[1]:.1%} |")
    for model in args.models:
        predictor = mmref.load(model)
        dataset = RecordDataset(records, plain_pipeline(predictor.backend.frame))
        gt, det = (
            evaluate(
                PredictorStep(predictor, source), dataset, records, Evaluator(GroundingMetric())
            )
            for source in (annotated, detected)
        )
        low, high = det["precision@0.5_interval"]
        precision = f"{det['precision@0.5']:.1%} ({low:.1%} to {high:.1%})"
        print(f"| {model} | {gt['accuracy']:.1%} | {precision} |", flush=True)


if __name__ == "__main__":
    main()
