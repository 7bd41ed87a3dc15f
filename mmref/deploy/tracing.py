"""One function of named tensors as one ONNX graph."""

import logging
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim

from mmref.models.base import Features
from mmref.utils.errors import MMRefError, first_line

OPSET = 20

Step = Callable[[Features], Features]


class _StepModule(nn.Module):
    """The exporter takes a module, and finds the weights among its children."""

    def __init__(self, model: nn.Module, step: Step) -> None:
        super().__init__()
        self.model, self.step = model, step

    def forward(self, inputs: Features) -> tuple[Tensor, ...]:
        # An output that is also an input, or another output, would lose its name.
        return tuple(value.clone() for value in self.step(inputs).values())


def trace(model: nn.Module, step: Step, examples: list[Features], path: Path) -> list[Features]:
    """Write `step` to `path`, and give its outputs for the two `examples`.

    The graph takes any length on the axes where the examples differ.
    """
    inputs, other = ({name: x.contiguous() for name, x in example.items()} for example in examples)
    outputs = [step(inputs), step(other)]
    if reused := sorted(inputs.keys() & outputs[0].keys()):
        raise MMRefError(
            f"This model's {path.stem} step both takes and gives {reused}. A graph's names are "
            "unique, so rename one of each pair."
        )
    shapes = {
        name: {
            axis: Dim.DYNAMIC
            for axis, side in enumerate(x.shape)
            if side != other[name].shape[axis]
        }
        for name, x in inputs.items()
    }
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _StepModule(model, step).eval(),
                (inputs, {}),
                path,
                input_names=list(inputs),
                output_names=list(outputs[0]),
                dynamic_shapes=(shapes,),
                opset_version=OPSET,
                external_data=False,
                verbose=False,
            )
    except RuntimeError as error:  # The exporter and its optimiser each have their own kind.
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
