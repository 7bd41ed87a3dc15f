#!/usr/bin/env python
"""Write mmref/graphs/ again, after a change to a bundled model's config or to its code."""

import argparse
import json
from pathlib import Path

import numpy as np
import onnx
from onnx.external_data_helper import set_external_data
from safetensors.numpy import load_file

from mmref.apis.loading import SavedModel
from mmref.checkpoint import hub
from mmref.checkpoint.description import CONFIG_FILE
from mmref.deploy import bundled_graphs
from mmref.deploy.export import export_model
from mmref.deploy.int8 import WEIGHT_PREFIX
from mmref.deploy.quantisation import quantise_export
from mmref.models import Grounder
from mmref.utils.files import staged


def tower_keys(model: Grounder, source: dict) -> dict[str, str]:
    """Where the pretrained file has each of the model's weights that came from it."""
    folder = hub.fetch(source["pretrained"], source["revision"], hub.SAFETENSORS)
    keys = {x.tobytes(): key for key, x in load_file(hub.weights_file(folder)).items()}
    own = model.state_dict()
    return {
        name: key
        for name, x in (*model.named_parameters(), *model.named_buffers())
        if x.is_floating_point() and name not in own and (key := keys.get(x.numpy().tobytes()))
    }


def take_out(path: Path, keys: dict[str, str | None], quantised: set[str]) -> dict:
    """Leave only the names of the weights in `keys` in a graph, and give their part of `keys`."""
    graph, taken = onnx.load(path), {}
    for tensor in graph.graph.initializer:
        layer = tensor.name.rpartition(".")[0]
        if (name := layer if layer in quantised else tensor.name) in keys:
            taken[name] = keys[name]
            set_external_data(tensor, "given")
            tensor.ClearField("raw_data")
    del graph.graph.value_info[:]
    path.write_bytes(graph.SerializeToString())
    return taken


def write_graphs(saved: SavedModel, folder: Path) -> None:
    model, config = saved.grounder(), saved.description["model"]
    own = {name: list(x.shape) for name, x in model.state_dict().items()}
    keys = dict.fromkeys(own) | tower_keys(model, config["text_encoder"])
    keys = {WEIGHT_PREFIX + name: key for name, key in keys.items()}
    description = export_model(model, {}, folder)
    smoothings = quantise_export(model, description, folder)
    export = description["export"]
    del export["tokenizer"]["known_words"]  # Each model has its own.
    weights = {name: take_out(folder / name, keys, set(smoothings)) for name in export["graphs"]}
    (folder / CONFIG_FILE).unlink()
    np.savez_compressed(folder / bundled_graphs.SMOOTHING_FILE, **smoothings)
    for name, content in (
        (bundled_graphs.MODEL_FILE, bundled_graphs.traced_part(config)),
        (bundled_graphs.EXPORT_FILE, {**export, "shapes": own, "weights": weights}),
    ):
        (folder / name).write_text(json.dumps(content) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["ready-made", "realtime"], metavar="MODEL")
    for saved in map(SavedModel, parser.parse_args().models):
        with staged(bundled_graphs.FOLDER / saved.source.name) as draft:
            write_graphs(saved, draft)


if __name__ == "__main__":
    main()
