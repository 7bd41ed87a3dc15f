"""int8 for an exported image network."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mmref.deploy.onnx_backend import photo_inputs
from mmref.deploy.runtimes import Arrays, import_onnxruntime
from mmref.structures.geometry import Frame
from mmref.utils.photos import read_photo

_LARGE_WEIGHT = 2**17  # Smaller products, such as the heads', would gain no time.


class _Calibration:
    """What ONNX Runtime's calibrator reads its examples from."""

    def __init__(self, photos: Iterable[str], frame: Frame, inputs: list[str]) -> None:
        self.photos, self.frame, self.inputs = iter(photos), frame, inputs

    def get_next(self) -> Arrays | None:
        if (path := next(self.photos, None)) is None:
            return None
        photo = read_photo(path)
        placement = self.frame.place(photo.size)
        known = photo_inputs(placement.render(photo), np.array(placement.window, np.float32))
        return {name: known[name] for name in self.inputs}


def quantise_convolutions(graph: Path, photos: Iterable[str], frame: Frame) -> None:
    """Rewrite `graph`, with each activation's range measured on `photos`."""
    with _rewriting(graph) as (model, tools, weights):
        tools.quantize_static(
            model,
            graph,
            _Calibration(photos, frame, [entry.name for entry in model.graph.input]),
            op_types_to_quantize=["Conv", "Add", "Relu", "Concat", "MaxPool"],
            activation_type=tools.QuantType.QUInt8,
            **weights,
        )


def quantise_transformer(graph: Path) -> None:
    """Its activations' ranges vary too much to be fixed, so they are measured at each call."""
    with _rewriting(graph) as (model, tools, weights):
        large = {x.name for x in model.graph.initializer if math.prod(x.dims) >= _LARGE_WEIGHT}
        products = [
            x.name for x in model.graph.node if x.op_type == "MatMul" and x.input[1] in large
        ]
        if products:  # To ONNX Runtime, none means all.
            tools.quantize_dynamic(model, graph, ["MatMul"], nodes_to_quantize=products, **weights)


@contextmanager
def _rewriting(graph: Path) -> Iterator[tuple[Any, Any, dict]]:
    """The graph, ONNX Runtime's quantisation module, and its options for weights."""
    import_onnxruntime()
    import onnx
    from onnxruntime import quantization

    # Without VNNI, sums of full 8-bit products saturate.
    weights = {
        "weight_type": quantization.QuantType.QInt8,
        "per_channel": True,
        "reduce_range": True,
    }
    logging.disable(logging.WARNING)  # It advises optimising a graph that is optimised already.
    try:
        yield onnx.load(graph), quantization, weights
    finally:
        logging.disable(logging.NOTSET)
