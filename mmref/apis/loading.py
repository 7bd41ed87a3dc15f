"""`mmref.load`. torch is imported only for models that need it."""

from functools import lru_cache, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from mmref.apis.predictor import Predictor
from mmref.checkpoint.description import CONFIG_FILE, locate, model_files, read_description
from mmref.deploy.onnx_backend import OnnxBackend
from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath
from mmref.utils.nested import Json

if TYPE_CHECKING:
    from mmref.checkpoint.model_folder import StoredModel
    from mmref.models import Grounder


def load(
    model: StrPath | None = None,
    *,
    device: str | None = None,
    exact: bool = False,
    threads: int | None = None,
) -> Predictor:
    """Load a trained model.

    Args:
        model: A model folder, a work directory, a training checkpoint or an export.
            By default, the ready-made model.
        device: Such as "cpu" or "cuda:1". By default, a GPU is used when there is one.
        exact: Keep to fp32, even where the hardware is faster in half precision.
            On a GPU, this turns TF32 off for the whole process.
        threads: CPU threads to compute with. torch has one setting for the whole process.
    """
    if threads is not None and not (isinstance(threads, Integral) and threads >= 0):
        raise MMRefError(f"threads must be a whole number of at least 1, not {threads!r}.")
    device = None if device is None else str(device)
    if description := exported_description(model):
        source = locate(model).resolve()
        predictor = Predictor(OnnxBackend(source, description["export"], device, exact, threads))
    else:
        stored = open_model(model)
        source = stored.source.resolve()
        predictor = fast_predictor(build_grounder(stored), device, exact, threads)
    predictor.reload = partial(_reload, source, _stamp(source), device, exact, threads)
    return predictor


def _stamp(source: Path) -> tuple:
    return tuple((x.name, x.stat().st_size, x.stat().st_mtime_ns) for x in model_files(source))


@lru_cache(maxsize=1)  # A pool sends the model again with every task.
def _reload(
    source: Path, stamp: tuple, device: str | None, exact: bool, threads: int | None
) -> Predictor:
    if _stamp(source) != stamp:
        raise MMRefError(
            f"A pickled model is read again from {source}, which has changed or gone since it was "
            "loaded. Call mmref.load in this process."
        )
    return load(source, device=device, exact=exact, threads=threads)


def exported_description(model: StrPath | None) -> Json | None:
    """The description of `model`, if it is an export."""
    if model is None or not (locate(model) / CONFIG_FILE).is_file():
        return None
    description = read_description(locate(model))
    return description if "export" in description else None


def open_model(model: StrPath | None) -> "StoredModel":
    model = locate(model)
    if not model.exists():
        raise MMRefError(f"{model} does not exist. Name a model folder or a checkpoint.")
    try:
        import mmref.plugin  # noqa: F401
    except ModuleNotFoundError as error:
        raise MMRefError(
            f"{model} needs {error.name}, which is not installed. Use an export (`mmref export`), "
            "or install mmref with its dependencies."
        ) from error
    from mmref.checkpoint.model_folder import read_model

    return read_model(model)


def build_grounder(stored: "StoredModel", config: dict | None = None) -> "Grounder":
    from mmref.models import Grounder

    model = stored.build(config)
    if not isinstance(model, Grounder):
        raise MMRefError(f"{stored.source} is a {type(model).__name__}, which reads no text.")
    return model


def fast_predictor(
    model: "Grounder", device: str | None = None, exact: bool = False, threads: int | None = None
) -> Predictor:
    from mmref.deploy.torch_backend import FastBackend
    from mmref.engine.devices import choose_device, set_threads

    set_threads(threads)
    return Predictor(FastBackend(model, choose_device(device), exact))
