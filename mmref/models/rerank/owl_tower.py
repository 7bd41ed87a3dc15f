"""Loading OWL-ViT (Minderer et al. 2022) from the Hub or a local folder."""

import os
from typing import Any

from mmref.core.errors import MMRefError, first_line

FOLDER_VARIABLE = "MMREF_OWLVIT"


def fetch(loader: Any, pretrained: str, revision: str | None, **options: Any) -> Any:
    from transformers.utils import logging

    logging.disable_progress_bar()
    source = os.environ.get(FOLDER_VARIABLE) or pretrained
    options |= {"revision": revision, "trust_remote_code": False}
    try:
        try:  # Asking the Hub about a copy that is here would cost every start a round trip.
            return loader.from_pretrained(source, local_files_only=True, **options)
        except OSError:
            return loader.from_pretrained(source, **options)
    except (OSError, ValueError) as error:
        raise MMRefError(
            f"Cannot load OWL-ViT from {source!r}: {first_line(error)} Connect to huggingface.co "
            f"once, or set {FOLDER_VARIABLE} to a folder that holds a copy of {pretrained}."
        ) from error


def load_owlvit(pretrained: str | None, revision: str | None, architecture: dict | None) -> Any:
    """The whole detector; with nothing `pretrained`, a random one of that `architecture`."""
    from transformers import OwlViTConfig, OwlViTForObjectDetection

    if pretrained is None:
        return OwlViTForObjectDetection(OwlViTConfig(**architecture or {}))
    return fetch(OwlViTForObjectDetection, pretrained, revision, use_safetensors=True)
