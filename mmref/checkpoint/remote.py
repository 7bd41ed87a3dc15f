"""Starting weights that are named by address. MMEngine's own loader would run what they name."""

import hashlib
import http.client
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import torch
from mmengine.runner import checkpoint as stock
from mmengine.runner.checkpoint import load_state_dict
from torch import nn

from mmref.checkpoint.checkpoints import read_checkpoint
from mmref.checkpoint.weights import require_fitting
from mmref.utils.errors import MMRefError
from mmref.utils.files import staged

_ZOOS = {
    "open-mmlab": stock.get_external_models,
    "openmmlab": stock.get_external_models,
    "torchvision": stock.get_torchvision_models,
    "modelzoo": stock.get_torchvision_models,
    "mmcls": stock.get_mmcls_models,
}


def local_copy(origin: str) -> str:
    """A path as it is; an http(s) address or a model zoo's name, fetched once."""
    scheme, is_address, name = origin.partition("://")
    if not is_address:
        return origin
    if scheme in _ZOOS:
        url = _ZOOS[scheme]().get(stock.get_deprecated_model_names().get(name, name), "")
    else:
        url = origin
    if not url.startswith(("http://", "https://")):
        raise MMRefError(
            f"{origin} is not a file, an http(s) address, or a name in one of the model zoos "
            f"{', '.join(_ZOOS)}. Check the name, or download the file and give its path."
        )
    # A zoo's files go where MMEngine keeps them. Other addresses may all end in one name.
    mark = "" if scheme in _ZOOS else f"{hashlib.sha256(url.encode()).hexdigest()[:12]}-"
    path = Path(torch.hub.get_dir(), "checkpoints", mark + Path(urlsplit(url).path).name)
    if not path.is_file():
        with staged(path) as draft:
            try:
                torch.hub.download_url_to_file(url, str(draft))
            except (OSError, ValueError, http.client.HTTPException) as error:
                raise MMRefError(
                    f"Cannot fetch {url}: {error}. Download it to {path}, or train with "
                    "--from-scratch."
                ) from error
            read_checkpoint(draft, shown_as=url)  # A reply that was cut short must not be kept.
    return str(path)


def _load(filename: str, *args: object, **kwargs: object) -> dict:
    weights = read_checkpoint(Path(local_copy(str(filename))).expanduser())["state_dict"]
    if str(filename).startswith("mmcls://"):
        return stock._process_mmcls_checkpoint({"state_dict": weights})
    return {"state_dict": weights}


def _put_in(module: nn.Module, weights: dict, *args: object, **kwargs: object) -> None:
    require_fitting(module, weights, "the `Pretrained` checkpoint")
    load_state_dict(module, weights, *args, **kwargs)  # It lists the rest that do not fit.


@contextmanager
def safe_loader() -> Iterator[None]:
    """Within this, `Pretrained` and MMEngine's other ways to a checkpoint give weights only."""
    with (
        mock.patch.object(stock.CheckpointLoader, "load_checkpoint", _load),
        mock.patch.object(stock, "load_state_dict", _put_in),
    ):
        yield
