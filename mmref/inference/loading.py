"""`mmref.load`. torch is imported only for models that need it."""

from pathlib import Path
from typing import TYPE_CHECKING

from mmref.core.errors import MMRefError
from mmref.core.files import StrPath
from mmref.core.folder import CONFIG_FILE, Json, locate, read_description
from mmref.inference.exports.backend import OnnxBackend
from mmref.inference.predictor import Predictor

if TYPE_CHECKING:
    from mmref.engine.stored import StoredModel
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
    if model is not None and (description := exported_description(model)):
        return Predictor(OnnxBackend(Path(model), description["export"], device, exact, threads))
    return fast_predictor(build_grounder(open_model(model)), device, exact, threads)


def exported_description(model: StrPath | None) -> Json | None:
    """The description of `model`, if it is an export."""
    if model is None or not Path(model, CONFIG_FILE).is_file():
        return None
    description = read_description(Path(model))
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
    from mmref.engine.stored import read_model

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
    from mmref.engine.devices import choose_device, set_threads
    from mmref.inference.torch_backend import FastBackend

    set_threads(threads)
    return Predictor(FastBackend(model, choose_device(device), exact))
