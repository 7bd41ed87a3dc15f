"""int8 for the convolutions of an exported image network."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mmref.core.geometry import Frame
from mmref.core.photos import read_photo
from mmref.inference.exports.runtimes import Arrays, import_onnxruntime


class _Calibration:
    """What ONNX Runtime's calibrator reads its examples from."""

    def __init__(self, photos: Iterable[str], frame: Frame, inputs: list[str]) -> None:
        self.photos, self.frame, self.inputs = iter(photos), frame, inputs

    def get_next(self) -> Arrays | None:
        if (path := next(self.photos, None)) is None:
            return None
        photo = read_photo(path)
        placement = self.frame.place(photo.size)
        known = {
            "canvas": placement.render(photo),
            "window": np.array(placement.window, np.float32),
        }
        return {name: known[name] for name in self.inputs}


def quantise(graph: Path, photos: Iterable[str], frame: Frame) -> None:
    """Rewrite `graph`, with each activation's range measured on `photos`."""
    import_onnxruntime()
    import onnx
    from onnxruntime.quantization import QuantType, quantize_static

    model = onnx.load(graph)
    logging.disable(logging.WARNING)  # It advises optimising a graph that is optimised already.
    try:
        quantize_static(
            model,
            graph,
            _Calibration(photos, frame, [entry.name for entry in model.graph.input]),
            op_types_to_quantize=["Conv", "Add", "Relu", "Concat", "MaxPool"],
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # Without VNNI, sums of full 8-bit products saturate.
        )
    finally:
        logging.disable(logging.NOTSET)
