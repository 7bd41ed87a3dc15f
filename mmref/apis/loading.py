"""`mmref.load`. torch is imported only for models that need it."""

import json
import os
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from mmref.apis.predictor import Predictor
from mmref.checkpoint.description import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    locate,
    model_files,
    read_description,
)
from mmref.deploy.backend import MaskBackend
from mmref.deploy.bundled_graphs import find_graphs
from mmref.deploy.cpus import has_gpu_driver
from mmref.deploy.onnx_backend import OnnxBackend, OnnxMasker
from mmref.deploy.runtimes import Arrays
from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath

if TYPE_CHECKING:
    from mmref.checkpoint.model_folder import StoredModel
    from mmref.models import Grounder


def load(
    model: StrPath | None = None,
    *,
    device: str | None = None,
    exact: bool = False,
    threads: int | None = None,
    masker: StrPath | dict | None = None,
) -> Predictor:
    """Load a trained model.

    Args:
        model: A model folder, a work directory, a training checkpoint or an export.
            By default, the ready-made model.
        device: Such as "cpu" or "cuda:1". By default, a GPU is used when there is one.
        exact: Keep to fp32, even where the hardware is faster in half precision or int8.
            On a GPU, this turns TF32 off for the whole process.
        threads: CPU threads to compute with. torch has one setting for the whole process.
        masker: The mask model, in place of the model's own: a SAM 2 by its name on the Hub or its
            folder, or the config of a registered one. It is loaded when masks are first asked for.
    """
    if threads is not None and not (isinstance(threads, Integral) and threads >= 0):
        raise MMRefError(f"threads must be a whole number of at least 1, not {threads!r}.")
    device = None if device is None else str(device)
    saved = SavedModel(model)
    predictor, source = saved.predictor(device, exact, threads), saved.source.resolve()
    if masker is not None:
        masker = _masker_config(masker)
        predictor.load_masker = partial(fast_masker, masker, device, exact, threads)
    options = device, exact, threads, json.dumps(masker, default=str)
    predictor.reload = partial(_reload, source, _stamp(source), *options)
    return predictor


def _masker_config(masker: object) -> dict:
    if isinstance(masker, dict):
        return dict(masker)
    if not isinstance(masker, str | os.PathLike):
        raise MMRefError(f"masker is a name, a folder or a config's dict, not {masker!r}.")
    return {"pretrained": str(Path(masker).resolve() if Path(masker).is_dir() else masker)}


def _stamp(source: Path) -> tuple:
    return tuple((x.name, x.stat().st_size, x.stat().st_mtime_ns) for x in model_files(source))


@lru_cache(maxsize=1)  # A pool sends the model again with every task.
def _reload(
    source: Path, stamp: tuple, device: str | None, exact: bool, threads: int | None, masker: str
) -> Predictor:
    if _stamp(source) != stamp:
        raise MMRefError(
            f"A pickled model is read again from {source}, which has changed or gone since it was "
            "loaded. Call mmref.load in this process."
        )
    return load(source, device=device, exact=exact, threads=threads, masker=json.loads(masker))


class SavedModel:
    """Whatever a user names as MODEL, opened. This alone tells an export from torch's weights."""

    def __init__(self, model: StrPath | None) -> None:
        self.source = locate(model)
        if not self.source.exists():
            raise MMRefError(f"{self.source} does not exist. Name a model folder or a checkpoint.")
        self.description = (
            read_description(self.source) if (self.source / CONFIG_FILE).is_file() else {}
        )
        self.is_export = "export" in self.description
        if not self.description:
            self.source, self.description = self._stored.source, self._stored.description

    @cached_property
    def _stored(self) -> "StoredModel":
        _import_plugin(self.source)
        from mmref.checkpoint.model_folder import read_model

        return read_model(self.source)

    def grounder(self, config: dict | None = None) -> "Grounder":
        """Its weights in its own model, or in the one that `config` describes."""
        model = self._stored.build(config)
        from mmref.models import Grounder

        if not isinstance(model, Grounder):
            raise MMRefError(f"{self.source} is a {type(model).__name__}, which reads no text.")
        return model

    def masker_config(self, config: dict | None = None) -> dict:
        """That of `config`, or else its own. An empty one stands for the default mask model."""
        _import_plugin("A mask model outside an export")
        from mmref.checkpoint.allow_list import allowed_config

        if config is None:
            config = allowed_config(self.description["model"])
        return config.get("masker") or {}

    def predictor(
        self,
        device: str | None = None,
        exact: bool = False,
        threads: int | None = None,
        config: dict | None = None,
    ) -> Predictor:
        """`config` is as for `grounder`. An export's graphs are fixed, so it has no use for one."""
        if self.is_export:
            folder, export = self.source.resolve(), self.description["export"]
            backend = OnnxBackend(folder, export, device, exact, threads)
            return Predictor(backend, partial(OnnxMasker, folder, export, device, threads))
        graphs = None if exact else find_graphs(config or self.description.get("model") or {})
        if graphs and _is_cpu(device) and graphs.fits(weights := self._arrays()):
            return Predictor(
                graphs.backend(weights, threads),
                lambda: fast_masker(self.masker_config(config), "cpu", exact, threads),
            )
        model = self.grounder(config)
        return fast_predictor(model, device, exact, threads, self.masker_config(config))

    def _arrays(self) -> Arrays:
        """Without torch where that can be. Its reader says what is wrong with a file."""
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        with suppress(OSError, SafetensorError, TypeError):
            return load_file(self.source / WEIGHTS_FILE)
        return {name: value.float().numpy() for name, value in self._stored.weights.items()}


def _is_cpu(device: str | None) -> bool:
    if device is None and has_gpu_driver():
        from mmref.engine.devices import choose_device

        device = choose_device().type
    return device in (None, "cpu")


def fast_predictor(
    model: "Grounder",
    device: str | None = None,
    exact: bool = False,
    threads: int | None = None,
    masker: dict | None = None,
) -> Predictor:
    from mmref.deploy.torch_backend import FastBackend
    from mmref.engine.devices import choose_device, set_threads

    set_threads(threads)
    backend = FastBackend(model, choose_device(device), exact)
    return Predictor(backend, partial(fast_masker, masker or {}, device, exact))


def fast_masker(
    config: dict, device: str | None, exact: bool, threads: int | None = None
) -> MaskBackend:
    _import_plugin("A mask model outside an export")
    from mmref.deploy.torch_masker import TorchMasker
    from mmref.engine.devices import choose_device, set_threads
    from mmref.models.masks import build_masker

    set_threads(threads)
    return TorchMasker(build_masker(config), choose_device(device), exact)


def _import_plugin(user: object) -> None:
    try:
        import mmref.plugin  # noqa: F401
    except ModuleNotFoundError as error:
        raise MMRefError(
            f"{user} needs {error.name}, which is not installed. Use an export "
            "(`mmref export`), or install mmref with its dependencies."
        ) from error
