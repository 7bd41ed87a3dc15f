"""Mask models, which any grounder's boxes prompt."""

from mmdet.registry import MODELS

from mmref.checkpoint.model_folder import build_model
from mmref.models.masks.base import Masker
from mmref.models.masks.sam2 import Sam2Masker
from mmref.utils.errors import MMRefError

__all__ = ["Masker", "Sam2Masker", "build_masker"]


def build_masker(config: dict) -> Masker:
    """Its `type` is Sam2Masker by default."""
    config = {"type": "Sam2Masker", **config}
    kind = MODELS.module_dict.get(str(config["type"]))
    if not (isinstance(kind, type) and issubclass(kind, Masker)):
        raise MMRefError(
            f"The masker {config['type']!r} is not a registered mask model. If it comes from a "
            "plug-in, pass --plugin MODULE, or import that module first."
        )
    return build_model(config).eval()
