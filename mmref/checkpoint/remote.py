"""Starting weights, named by path or address, and read as weights only.

Importing this replaces MMEngine's checkpoint loaders, and its `Pretrained` initialiser.
"""

import hashlib
import http.client
from pathlib import Path
from urllib.parse import urlsplit

import torch
from mmengine.model import PretrainedInit, update_init_info
from mmengine.registry import WEIGHT_INITIALIZERS
from mmengine.runner import CheckpointLoader, load_state_dict
from mmengine.runner import checkpoint as stock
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


@CheckpointLoader.register_scheme(list(CheckpointLoader._schemes), force=True)
def load_from_mmref(filename: str, map_location: object = None) -> dict:
    checkpoint = read_checkpoint(Path(local_copy(filename)).expanduser())
    is_classifier = filename.startswith("mmcls://")
    return stock._process_mmcls_checkpoint(checkpoint) if is_classifier else checkpoint


@WEIGHT_INITIALIZERS.register_module("Pretrained", force=True)
class CheckedPretrainedInit(PretrainedInit):
    """MMEngine's own only warns when none of the weights fit."""

    def __call__(self, module: nn.Module) -> None:
        prefix = f"{self.prefix.removesuffix('.')}." if self.prefix else "module."
        weights = {
            key.removeprefix(prefix): value
            for key, value in load_from_mmref(str(self.checkpoint))["state_dict"].items()
            if key.startswith(prefix) or not self.prefix
        }
        require_fitting(module, weights, self.checkpoint)
        load_state_dict(module, weights, logger="current")  # It lists the rest that do not fit.
        if hasattr(module, "_params_init_info"):
            update_init_info(module, self._get_init_info())
