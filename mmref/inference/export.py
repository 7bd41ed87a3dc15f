"""A model's own steps, traced into ONNX graphs of standard operators."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from mmref.core.errors import MMRefError, first_line
from mmref.core.folder import FORMAT_VERSION, Json, write_description
from mmref.inference.onnx_backend import EXPLAIN_GRAPH, MATCH_GRAPH, PHOTO_GRAPH, TEXT_GRAPH
from mmref.models.base import Features, Grounder
from mmref.models.layers.deform import DeformConv3x3
from mmref.models.layers.folding import fold_batch_norms

OPSET = 20

Axes = dict[str, tuple[int, ...]]  # For each input, the axes whose length varies.


def _deform_conv_operator(
    features: Tensor, offsets: Tensor, masks: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    return torch.onnx.ops.symbolic(
        "DeformConv",
        (features, weight, offsets, bias, masks),
        {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]},
        dtype=features.dtype,
        shape=(features.shape[0], weight.shape[0], *features.shape[2:]),
        version=19,
    )


class _Step(nn.Module):
    """A function of named tensors as the module that the exporter wants."""

    def __init__(self, model: nn.Module, function: Callable[[Features], Features]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, inputs: Features) -> tuple[Tensor, ...]:
        # An output that is also an input, or another output, would lose its name.
        return tuple(value.clone() for value in self.function(inputs).values())


def _trace(
    model: nn.Module, step: Callable[[Features], Features], inputs: Features, axes: Axes, path: Path
) -> Features:
    """Write `step` as a graph, and give its outputs for the example `inputs`."""
    inputs = {name: value.contiguous() for name, value in inputs.items()}
    outputs = step(inputs)
    shapes = {name: dict.fromkeys(axes.get(name, ()), Dim.DYNAMIC) for name in inputs}
    try:
        torch.onnx.export(
            _Step(model, step).eval(),
            (inputs, {}),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=(shapes,),
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        reason = first_line(error.__cause__ or error)
        raise MMRefError(f"This model's {path.stem} step does not export: {reason}") from error
    _strip_notes(path)
    return outputs


def _strip_notes(path: Path) -> None:
    """The exporter notes a stack trace, with this machine's paths, on every node."""
    import onnx

    graph = onnx.load(path)
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info, *graph.graph.input):
        del part.metadata_props[:]
    onnx.save(graph, path)


def _prefixed(prefix: str, features: Features) -> Features:
    return {f"{prefix}.{name}": value for name, value in features.items()}


def _within(prefix: str, inputs: Features) -> Features:
    start = f"{prefix}."
    return {name.removeprefix(start): x for name, x in inputs.items() if name.startswith(start)}


def _varying(first: Features, second: Features) -> Axes:
    """The axes on which the results for two examples differ."""
    return {
        name: tuple(
            axis for axis, side in enumerate(value.shape) if side != second[name].shape[axis]
        )
        for name, value in first.items()
    }


def _example_text(count: int, length: int) -> Features:
    return {
        "tokens": torch.ones(count, length, dtype=torch.long),
        "mask": torch.ones(count, length, dtype=torch.bool),
    }


@torch.no_grad()
def _write_graphs(model: Grounder, folder: Path) -> None:
    fold_batch_norms(model.cpu().eval()).to(memory_format=torch.contiguous_format)
    side = model.frame.size
    example = {
        "canvas": torch.zeros(side, side, 3, dtype=torch.uint8),
        "window": torch.tensor([0.0, 0, side, side]),
    }

    def encode_photo(inputs: Features) -> Features:
        return _prefixed(
            "photo", model.encode_photos([inputs["canvas"]], inputs["window"][None])[0]
        )

    def encode_texts(inputs: Features) -> Features:
        return _prefixed("text", model.encode_texts(inputs["tokens"], inputs["mask"]))

    def match(inputs: Features) -> Features:
        # A graph takes only tensors, so the number of answers comes as the length of one.
        count: Any = inputs["slots"].shape[0]
        best = model.match(_within("photo", inputs), _within("text", inputs), count)
        return dict(zip(("boxes", "scores", "picks"), best, strict=True))

    def explain(inputs: Features) -> Features:
        return model.explain(_within("photo", inputs), _within("text", inputs), inputs["picks"])

    for module in model.modules():
        if isinstance(module, DeformConv3x3):
            module.kernel = _deform_conv_operator
    with warnings.catch_warnings(action="ignore"):
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        photo = _trace(model, encode_photo, example, {}, folder / PHOTO_GRAPH)
        words, other_words = _example_text(3, 5), _example_text(4, 6)
        texts = _trace(
            model, encode_texts, words, _varying(words, other_words), folder / TEXT_GRAPH
        )
        axes = {**_varying(texts, encode_texts(other_words)), "slots": (0,), "picks": (0,)}
        slots = {"slots": torch.zeros(2, dtype=torch.uint8)}
        best = _trace(model, match, photo | texts | slots, axes, folder / MATCH_GRAPH)
        picks = {"picks": best["picks"][:, 0]}
        _trace(model, explain, photo | texts | picks, axes, folder / EXPLAIN_GRAPH)


def export_model(model: Grounder, description: Json, folder: Path) -> Json:
    """Write a new `folder`, and give its description. `model` is changed, and of no further use."""
    folder.mkdir()
    _write_graphs(model, folder)
    export = {
        "graphs": sorted(path.name for path in folder.iterdir()),
        "frame": asdict(model.frame),
        "tokenizer": model.text_encoder.tokenizer.describe(),
        "takes_candidates": model.takes_candidates,
        "int8": False,
    }
    description = {**description, "format_version": FORMAT_VERSION, "export": export}
    write_description(folder, description)
    return description
