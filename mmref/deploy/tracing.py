"""One function of named tensors as one ONNX graph."""

import logging
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from mmref.deploy.int8 import WEIGHT_PREFIX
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


def trace(
    model: nn.Module, step: Step, examples: list[Features], path: Path, kept: Sequence[str] = ()
) -> list[Features]:
    """Write `step` to `path`, and give its outputs for the two `examples`.

    The graph takes any length on the axes where the examples differ. It holds the `kept` weights
    as they are, under `WEIGHT_PREFIX` and their names in `model`.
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
            program: Any = torch.onnx.export(
                _StepModule(model, step).eval(),
                (inputs, {}),
                input_names=list(inputs),
                output_names=list(outputs[0]),
                dynamic_shapes=(shapes,),
                opset_version=OPSET,
                optimize=False,
                verbose=False,
            )
            _optimise_around(program, kept)
    except RuntimeError as error:  # The exporter and its optimiser each have their own kind.
        reason = first_line(error.__cause__ or error)
        raise MMRefError(f"This model's {path.stem} step does not export: {reason}") from error
    _normalise_by_plane(program.model)
    graph = program.model.graph
    # The exporter notes a stack trace, with this machine's paths, on every part.
    values = (*graph.inputs, *graph.initializers.values(), *(x for n in graph for x in n.outputs))
    for part in (graph, *graph, *values):
        part.metadata_props.clear()
    program.save(path, external_data=False)
    return outputs


def _optimise_around(program: Any, weights: Sequence[str]) -> None:
    """The optimiser merges weights into other constants, unless it takes them for inputs."""
    graph, count = program.model.graph, len(program.model.graph.inputs)
    names = dict.fromkeys(WEIGHT_PREFIX + name for name in weights)
    hidden = [graph.initializers.pop(name) for name in names if name in graph.initializers]
    tensors = [value.const_value for value in hidden]
    for value in hidden:
        value.const_value = None
        graph.inputs.append(value)
    program.optimize()
    del graph.inputs[count:]
    for value, tensor in zip(hidden, tensors, strict=True):
        if value.uses():
            value.const_value = tensor
            graph.register_initializer(value)


def _normalise_by_plane(model: Any) -> None:
    """ONNX Runtime is ten times slower to broadcast over a last axis of three colours."""
    from onnxscript import rewriter

    def by_pixel(op: Any, pixels: Any, mean: Any, deviation: Any) -> Any:
        return op.Transpose(op.Div(op.Sub(pixels, mean), deviation), perm=[0, 3, 1, 2])

    def by_plane(op: Any, pixels: Any, mean: Any, deviation: Any) -> Any:
        axes = op.Constant(value_ints=[1, 2])
        centred = op.Sub(op.Transpose(pixels, perm=[0, 3, 1, 2]), op.Unsqueeze(mean, axes))
        return op.Div(centred, op.Unsqueeze(deviation, axes))

    def are_colours(context: Any, mean: Any, deviation: Any, **others: Any) -> bool:
        return mean.shape == deviation.shape == (3,)

    rewriter.rewrite(model, [rewriter.pattern.RewriteRule(by_pixel, by_plane, are_colours)])
