"""A model's own steps as a folder of ONNX graphs, with its vocabulary and geometry."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from mmref.checkpoint.description import FORMAT_VERSION, write_description
from mmref.deploy import onnx_backend as backend
from mmref.deploy.layers.folding import fold_batch_norms
from mmref.deploy.tracing import trace
from mmref.models import Grounder, MutAtt
from mmref.models.base import Features
from mmref.models.layers.deform import DeformConv3x3, torchvision_deform_conv3x3
from mmref.models.roi_heads.detection import classify, propose
from mmref.utils.nested import Json


def _prefixed(prefix: str, features: Features) -> Features:
    return {f"{prefix}.{name}": value for name, value in features.items()}


def _within(prefix: str, inputs: Features) -> Features:
    start = f"{prefix}."
    return {name.removeprefix(start): x for name, x in inputs.items() if name.startswith(start)}


def _joined(*parts: list[Features]) -> list[Features]:
    return [
        {k: v for part in example for k, v in part.items()} for example in zip(*parts, strict=True)
    ]


def _canvases(*sizes: tuple[int, int]) -> list[Features]:
    return [{"canvas": torch.zeros(*size, 3, dtype=torch.uint8)} for size in sizes]


def _write_one_stage(model: Grounder, folder: Path) -> list[Features]:
    def encode(x: Features) -> Features:
        return _prefixed("photo", model.encode_photos([x["canvas"]], x["window"][None])[0])

    side = model.frame.size
    windows = [{"window": torch.tensor([0.0, 0, side, side])}] * 2
    examples = _joined(_canvases((side, side), (side, side)), windows)
    return trace(model, encode, examples, folder / backend.PHOTO_GRAPH)


def _write_two_stages(model: MutAtt, folder: Path) -> list[Features]:
    """A graph ends wherever the data decides a number of boxes."""

    def trunk(x: Features) -> Features:
        return {"feature_map": model.feature_map(x["canvas"])}

    def proposals(x: Features) -> Features:
        return {"proposals": propose(model.detector, x["feature_map"], x["size"])}

    def detections(x: Features) -> Features:
        found = classify(model.detector, x["feature_map"], x["proposals"], x["size"])
        return dict(zip(("boxes", "labels", "scores"), found, strict=True))

    def regions(x: Features) -> Features:
        cells = model.pool_regions(x["feature_map"], x["boxes"])
        rest = (x[name] for name in ("boxes", "labels", "window", "scores"))
        return _prefixed("photo", model.encode_regions(*cells, *rest))

    maps = trace(model, trunk, _canvases((135, 170), (200, 230)), folder / backend.PHOTO_GRAPH)
    window = torch.tensor([0.0, 0, 128, 128])
    boxes = [torch.arange(count)[:, None] + window / 2 for count in (7, 9)]
    if model.detector_is_trained:
        sized = _joined(maps, [{"size": window[2:]}] * 2)
        trace(model, proposals, sized, folder / backend.PROPOSALS_GRAPH)
        proposed = _joined(sized, [{"proposals": x} for x in boxes])
        trace(model, detections, proposed, folder / backend.DETECTIONS_GRAPH)
    found = [
        {"boxes": x, "labels": x[:, 0].long(), "scores": torch.ones(len(x)), "window": window}
        for x in boxes
    ]
    return trace(model, regions, _joined(maps, found), folder / backend.REGIONS_GRAPH)


def _write_language(model: Grounder, photos: list[Features], folder: Path) -> None:
    def encode(x: Features) -> Features:
        return _prefixed("text", model.encode_texts(x["tokens"], x["mask"]))

    def match(x: Features) -> Features:
        # A graph takes only tensors, so the number of answers comes as the length of one.
        count: Any = x["slots"].shape[0]
        best = model.match(_within("photo", x), _within("text", x), count)
        return dict(zip(("boxes", "scores", "picks"), best, strict=True))

    def explain(x: Features) -> Features:
        return model.explain(_within("photo", x), _within("text", x), x["picks"])

    towers = model.tokenizer.encode(["a"])[0].shape[1:-1]  # Empty for one text tower.
    tokens = [torch.ones(count, *towers, count + 2, dtype=torch.long) for count in (3, 4)]
    words = [{"tokens": x, "mask": x.bool()} for x in tokens]
    pairs = _joined(photos, trace(model, encode, words, folder / backend.TEXT_GRAPH))
    slots = [{"slots": torch.zeros(count, dtype=torch.uint8)} for count in (2, 3)]
    best = trace(model, match, _joined(pairs, slots), folder / backend.MATCH_GRAPH)
    picks = [{"picks": x["picks"][:, 0]} for x in best]
    trace(model, explain, _joined(pairs, picks), folder / backend.EXPLAIN_GRAPH)


def is_convolutional(model: Grounder) -> bool:
    """A vision transformer has one convolution, which cuts the photo into patches."""
    return sum(x.ndim == 4 for part in model.image_network() for x in part.parameters()) > 1


@torch.no_grad()
def export_model(model: Grounder, description: Json, folder: Path) -> Json:
    """Write a new `folder`, and give its description. `model` is changed, and of no further use."""
    folder.mkdir()
    fold_batch_norms(model.cpu().eval()).to(memory_format=torch.contiguous_format)
    for module in model.modules():
        if isinstance(module, DeformConv3x3):  # This kernel becomes ONNX's own DeformConv.
            module.kernel = torchvision_deform_conv3x3
    if isinstance(model, MutAtt):
        photos = _write_two_stages(model, folder)
    else:
        photos = _write_one_stage(model, folder)
    _write_language(model, photos, folder)
    export = {
        "graphs": sorted(path.name for path in folder.iterdir()),
        "frame": asdict(model.frame),
        "tokenizer": model.tokenizer.describe(),
        "convolutional": is_convolutional(model),
        "int8": False,
    }
    description = {**description, "format_version": FORMAT_VERSION, "export": export}
    write_description(folder, description)
    return description
