"""The int8 graphs of the models that come with mmref, which run them on a CPU without torch.

They name their weights instead of holding them, so they also serve every model that is fine-tuned
from those. `tools/trace_bundled.py` writes them.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np

from mmref.checkpoint import hub
from mmref.deploy.int8 import WEIGHT_PREFIX, int8_weights
from mmref.deploy.onnx_backend import OnnxBackend
from mmref.deploy.runtimes import Arrays
from mmref.utils.nested import Json

FOLDER = Path(__file__).parents[1] / "graphs"
MODEL_FILE, EXPORT_FILE, SMOOTHING_FILE = "model.json", "export.json", "smoothing.npz"
# Keys of a model's config that have no effect on its graphs.
_NOT_TRACED = {
    *("absent", "calibration_share", "generator", "has_every_object", "has_photos_to_spare"),
    *("lists_unmentioned", "masker", "saw_test_photos"),
    *("appearance_dropout", "cache_gigabytes", "dropout", "forgetting", "known_words"),
    "word_dropout",
}


def traced_part(config: Json) -> Json:
    return {
        key: traced_part(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in _NOT_TRACED
    }


def find_graphs(config: Json) -> "BundledGraphs | None":
    """Those that were traced from a model with this config."""
    for path in FOLDER.glob(f"*/{MODEL_FILE}"):
        if traced_part(config) == json.loads(path.read_bytes()):
            source = config["text_encoder"]
            # A folder of the tower's name would be read in its place, and may hold any weights.
            is_pinned = not Path(source["pretrained"]).exists()
            return BundledGraphs(path.parent, source) if is_pinned else None
    return None


class BundledGraphs:
    """`source` is the config of the model's text encoder, which names the towers."""

    def __init__(self, folder: Path, source: Json) -> None:
        self.folder, self.source = folder, source
        self.export: Json = json.loads((folder / EXPORT_FILE).read_bytes())
        self.export["tokenizer"]["known_words"] = source.get("known_words", [])

    def fits(self, weights: Arrays) -> bool:
        return {name: list(x.shape) for name, x in weights.items()} == self.export["shapes"]

    def backend(self, weights: Arrays, threads: int | None) -> OnnxBackend:
        name, revision = self.source["pretrained"], self.source["revision"]
        towers = hub.fetch(name, revision, hub.CONFIG, hub.TOKENIZER, hub.SAFETENSORS)
        bind = partial(self._weights_of, weights, hub.weights_file(towers))
        return OnnxBackend(self.folder, self.export, "cpu", False, threads, bind)

    def _weights_of(self, own: Arrays, towers: Path, graph: str) -> Arrays:
        bound: Arrays = {}
        with hub.open_arrays(towers) as tower, np.load(self.folder / SMOOTHING_FILE) as smoothings:
            for name, key in self.export["weights"][graph].items():
                weight = tower.get_tensor(key) if key else own[name.removeprefix(WEIGHT_PREFIX)]
                weight = weight.astype(np.float32, copy=False)
                if name in smoothings:
                    bound |= int8_weights(name, weight, smoothings[name])
                else:
                    bound[name] = weight
        return bound
