"""A model's own steps as a folder of ONNX graphs, with its vocabulary and geometry."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmref.checkpoint.description import FORMAT_VERSION, write_description
from mmref.deploy import onnx_backend as backend
from mmref.deploy.layers.folding import fold_batch_norms
from mmref.deploy.tracing import Step, trace
from mmref.models import Features, Grounder
from mmref.models.layers.deform import DeformConv3x3, torchvision_deform_conv3x3
from mmref.models.masks import Masker
from mmref.structures.photo_steps import PhotoStep, check_step_names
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


def _example_photo(width: int, height: int) -> Features:
    return {
        "canvas": torch.zeros(height, width, 3, dtype=torch.uint8),
        "window": torch.tensor([0.0, 0, width, height]),
        "size": torch.tensor([width, height], dtype=torch.float32),
    }


def _example_candidates(like: Features) -> list[Features]:
    """Two numbers of rows, so that graphs take any. A blank photo may have no candidate."""

    def rows(value: Tensor, count: int) -> Tensor:
        if value.shape[1:] == (4,) and value.is_floating_point():
            return torch.arange(count)[:, None] + torch.tensor([0.0, 0, 16, 16])
        return value.new_zeros(count, *value.shape[1:])

    return [{name: rows(x, count) for name, x in like.items()} for count in (7, 9)]


def _trace(model: Grounder, step: Step, examples: list[Features], path: Path) -> list[Features]:
    """A transformer's weights are found by name later, to be quantised or taken out."""
    names = [*model.state_dict(), *dict(model.named_parameters())]
    return trace(model, step, examples, path, () if is_convolutional(model) else names)


def _write_photo(model: Grounder, steps: list[PhotoStep], folder: Path) -> list[Features]:
    """A graph for each step. Gives the last one's outputs for two examples."""

    def write(step: PhotoStep, known: list[Features]) -> list[Features]:
        def run(x: Features) -> Features:
            return _prefixed("photo", step.run(**x)) if step is steps[-1] else step.run(**x)

        return _trace(model, run, list(map(step.inputs, known)), folder / f"{step.name}.onnx")

    sizes = [(170, 135), (230, 200)] if model.frame.longest else [(model.frame.size,) * 2] * 2
    known = [_example_photo(*size) for size in sizes]
    if model.takes_candidates:
        given = {"boxes": torch.zeros(0, 4), "labels": torch.arange(0), "scores": torch.zeros(0)}
        known = _joined(known, _example_candidates(given))
    for step in steps:
        outputs = write(step, known)
        known = _joined(known, _example_candidates(outputs[0]) if step.detects else outputs)
    return outputs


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
    pairs = _joined(photos, _trace(model, encode, words, folder / backend.TEXT_GRAPH))
    slots = [{"slots": torch.zeros(count, dtype=torch.uint8)} for count in (2, 3)]
    best = _trace(model, match, _joined(pairs, slots), folder / backend.MATCH_GRAPH)
    picks = [{"picks": x["picks"][:, 0]} for x in best]
    chosen = _joined(pairs, picks)
    if explain(chosen[0]):
        _trace(model, explain, chosen, folder / backend.EXPLAIN_GRAPH)


def _write_masker(masker: Masker, folder: Path) -> None:
    def encode(x: Features) -> Features:
        return _prefixed("photo", masker.encode_photo(x["canvas"]))

    def segment(x: Features) -> Features:
        logits, scores = masker.segment(_within("photo", x), x["boxes"])
        return {"logits": logits, "scores": scores}

    canvas = {"canvas": _example_photo(masker.size, masker.size)["canvas"]}
    photos = trace(masker, encode, [canvas, canvas], folder / backend.MASK_PHOTO_GRAPH)
    boxes = _example_candidates({"boxes": torch.zeros(0, 4)})
    trace(masker, segment, _joined(photos, boxes), folder / backend.MASK_GRAPH)


def is_convolutional(model: Grounder) -> bool:
    """A vision transformer has one convolution, which cuts the photo into patches."""
    return sum(x.ndim == 4 for part in model.image_network() for x in part.parameters()) > 1


@torch.no_grad()
def export_model(
    model: Grounder, description: Json, folder: Path, masker: Masker | None = None
) -> Json:
    """Write a new `folder`, and give its description. `model` is changed, and of no further use."""
    folder.mkdir()
    fold_batch_norms(model.cpu().eval()).to(memory_format=torch.contiguous_format)
    for module in model.modules():
        if isinstance(module, DeformConv3x3):  # This kernel becomes ONNX's own DeformConv.
            module.kernel = torchvision_deform_conv3x3
    steps = model.photo_steps()
    check_step_names(steps)
    _write_language(model, _write_photo(model, steps, folder), folder)
    if masker is not None:
        _write_masker(masker, folder)
    export = {
        "graphs": sorted(path.name for path in folder.iterdir()),
        "steps": [{"name": step.name, "detects": step.detects} for step in steps],
        "finds_sets": model.finds_sets,
        "takes_candidates": model.takes_candidates,
        "explained_modules": list(model.explained_modules),
        "frame": asdict(model.frame),
        "tokenizer": model.tokenizer.describe(),
        "convolutional": is_convolutional(model),
        "int8": False,
    }
    description = {**description, "format_version": FORMAT_VERSION, "export": export}
    write_description(folder, description)
    return description
