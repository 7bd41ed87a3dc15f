"""`mmref.load`."""

from typing import TYPE_CHECKING

from mmref.core.errors import MMRefError
from mmref.core.files import StrPath
from mmref.inference.predictor import Predictor

if TYPE_CHECKING:
    from mmref.engine.stored import StoredModel


def load(
    model: StrPath | None = None,
    *,
    device: str | None = None,
    exact: bool = False,
    threads: int | None = None,
) -> Predictor:
    """Load a trained model.

    Args:
        model: A model folder, a work directory or a training checkpoint.
        device: Such as "cpu" or "cuda:1". By default, a GPU is used when there is one.
        exact: Keep to fp32.
        threads: CPU threads to compute with. torch has one setting for the whole process.
    """
    return predictor_for(open_model(model), None, device, exact, threads)


def open_model(model: StrPath | None) -> "StoredModel":
    if model is None:
        raise MMRefError(
            "No model is named, and this version has no ready-made one. Pass a model folder "
            "(--model DIR); `mmref demo` trains a small one, and `mmref train` your own."
        )
    import mmref.plugin  # noqa: F401
    from mmref.engine.stored import read_model

    return read_model(model)


def predictor_for(
    stored: "StoredModel", config: dict | None, device: str | None, exact: bool, threads: int | None
) -> Predictor:
    import torch

    from mmref.engine.devices import choose_device
    from mmref.inference.torch_backend import TorchBackend
    from mmref.models import Grounder

    if threads:
        torch.set_num_threads(threads)
    model = stored.build(config)
    if not isinstance(model, Grounder):
        raise MMRefError(f"{stored.source} is a {type(model).__name__}, which reads no text.")
    return Predictor(TorchBackend(model, choose_device(device)))
