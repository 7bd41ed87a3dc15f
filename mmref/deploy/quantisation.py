"""int8 for an export."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import nn

from mmref import samples
from mmref.checkpoint.description import write_description
from mmref.deploy.int8 import WEIGHT_PREFIX
from mmref.deploy.int8_products import quantise_products
from mmref.deploy.onnx_backend import PHOTO_GRAPH, TEXT_GRAPH, photo_inputs
from mmref.deploy.runtimes import Arrays, import_onnxruntime
from mmref.models import Grounder
from mmref.models.layers.tower import Tower
from mmref.structures.geometry import Frame
from mmref.utils.files import StrPath
from mmref.utils.nested import Json
from mmref.utils.photos import read_photo


def quantise_export(
    model: Grounder, description: Json, folder: Path, photos: Sequence[StrPath] = ()
) -> Arrays:
    """Rewrite what `export_model` made of `model`. Gives the smoothing of each linear layer.

    Args:
        photos: On which a convolutional network's ranges are measured. A transformer's vary too
            much to be fixed, and the sample photos and texts only show where its outliers are.
    """
    export, smoothings = description["export"], {}
    if export["convolutional"]:
        _quantise_convolutions(folder / PHOTO_GRAPH, _inputs(photos, model.frame))
    else:
        examples = list(_inputs(map(samples.sample, samples.NAMES), model.frame))
        weights = _weights_of(model, model.image_network())
        smoothings = quantise_products(folder / PHOTO_GRAPH, weights, examples)
        if not model.explained_modules:  # Weights of words need texts of one length.
            towers = [part for part in model.text_encoder.children() if isinstance(part, Tower)]
            texts = (model.tokenizer.encode([text]) for text in samples.EXPRESSIONS)
            examples = [{"tokens": tokens, "mask": mask} for tokens, mask in texts]
            of_text = quantise_products(folder / TEXT_GRAPH, _weights_of(model, towers), examples)
            smoothings, export["int8_text"] = smoothings | of_text, bool(of_text)
    export["int8"] = True
    write_description(folder, description)
    return smoothings


def _weights_of(model: Grounder, parts: Sequence[nn.Module]) -> set[str]:
    own = {weight for part in parts for weight in part.parameters()}
    return {WEIGHT_PREFIX + name for name, weight in model.named_parameters() if weight in own}


def _inputs(photos: Iterable[StrPath], frame: Frame) -> Iterator[Arrays]:
    for photo in map(read_photo, photos):
        placement = frame.place(photo.size)
        yield photo_inputs(placement.render(photo), np.array(placement.window, np.float32))


class _Calibration:
    """What ONNX Runtime's calibrator reads its examples from."""

    def __init__(self, examples: Iterator[Arrays], names: list[str]) -> None:
        self.examples = ({name: example[name] for name in names} for example in examples)

    def get_next(self) -> Arrays | None:
        return next(self.examples, None)


def _quantise_convolutions(graph: Path, examples: Iterator[Arrays]) -> None:
    import_onnxruntime()
    import onnx
    from onnxruntime import quantization

    model = onnx.load(graph)
    logging.disable(logging.WARNING)  # It advises optimising a graph that is optimised already.
    try:
        quantization.quantize_static(
            model,
            graph,
            _Calibration(examples, [entry.name for entry in model.graph.input]),
            op_types_to_quantize=["Conv", "Add", "Relu", "Concat", "MaxPool"],
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # Without VNNI, sums of full 8-bit products saturate.
        )
    finally:
        logging.disable(logging.NOTSET)
