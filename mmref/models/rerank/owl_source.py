"""Where OWL-ViT (Minderer et al. 2022) comes from. Its text and image towers each load from it."""

from pathlib import Path
from typing import Any, NamedTuple

from mmref.checkpoint import hub
from mmref.models.layers.pretrained import load_network

PARTS = hub.CONFIG, hub.TOKENIZER, hub.SAFETENSORS


class OwlSource(NamedTuple):
    """A name on the Hub or a folder; or else `OwlViTConfig`'s arguments, for random weights."""

    pretrained: str | None = None
    revision: str | None = None
    architecture: dict | None = None

    def folder(self) -> Path:
        return hub.fetch(str(self.pretrained), self.revision, *PARTS)

    def load(self) -> Any:
        """The whole detector. Its weights are mapped, so those that are not kept are never read."""
        from transformers import OwlViTConfig, OwlViTForObjectDetection

        if self.pretrained is None:
            return OwlViTForObjectDetection(OwlViTConfig(**self.architecture or {}))
        return load_network(OwlViTForObjectDetection, self.folder())
