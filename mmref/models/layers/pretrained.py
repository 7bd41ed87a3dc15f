"""Networks of the transformers library, from a folder that `mmref.checkpoint.hub` has checked."""

from pathlib import Path
from typing import Any

from mmref.utils.errors import MMRefError, first_line


def from_folder(loader: Any, folder: Path, **options: Any) -> Any:
    """A config, a tokeniser or a network. None of them may bring code."""
    from transformers.utils import logging

    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()  # This is the Hub's switch too, and downloads need theirs.
    try:
        return loader.from_pretrained(folder, trust_remote_code=False, **options)
    except (OSError, ValueError, RuntimeError) as error:
        raise MMRefError(f"Cannot load {folder}: {first_line(error)}") from error
    finally:
        if had_bars:
            logging.enable_progress_bar()


def load_network(kind: Any, folder: Path, unused: str | None = None) -> Any:
    """transformers starts a weight that the folder lacks at random; only `unused` ones may."""
    network, report = from_folder(kind, folder, output_loading_info=True)
    if missing := [key for key in report["missing_keys"] if not (unused and unused in key)]:
        raise MMRefError(
            f"{folder} is not a whole {kind.__name__}: it lacks {len(missing)} tensors, such as "
            f"{min(missing)}. Name a model of that kind."
        )
    return network
