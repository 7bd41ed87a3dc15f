"""The one way to a pretrained network: a checked folder, fetched from the Hugging Face Hub once."""

import hashlib
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmref.utils.errors import MMRefError, first_line

TOWERS_VARIABLE = "MMREF_TOWERS"
OWLVIT = "google/owlvit-base-patch32"
SAM2 = "facebook/sam2.1-hiera-tiny"


class Pin(NamedTuple):
    revision: str
    weights: str  # See `weights_digest`.


PINS = {
    OWLVIT: Pin("cbc355fb364588351c5d51c7f74465e8e7ec6f72", "563013c000656bb0"),
    SAM2: Pin("de431c4043854a71d8101e17995dfe596bf101a5", "7e52266f3a499e9c"),
    "timm/vit_small_patch14_dinov2.lvd142m": Pin(
        "4610ca143709d58a633b6397a74412c2c3842454", "024afecdc8c69beb"
    ),
    "timm/resnet18.a1_in1k": Pin("491b427b45c94c7fb0e78b5474cc919aff584bbf", "85c6b28e9fa70b5e"),
    "timm/resnet50.a1_in1k": Pin("767268603ca0cb0bfe326fa87277f19c419566ef", "4b5ad9dc2fa5ac0e"),
    "google-bert/bert-base-uncased": Pin(
        "86b5e0934494bd15c9632b12f734a8a67f723594", "c61448cad09622bd"
    ),
}

# A part of a network is there if all the files of one of its forms are. The best form is first.
Part = Sequence[Sequence[str]]
CONFIG: Part = [["config.json"]]
TOKENIZER: Part = [["tokenizer.json"], ["vocab.json", "merges.txt"], ["vocab.txt"], ["*.model"]]
SAFETENSORS: Part = [["model.safetensors"]]
WEIGHTS: Part = [*SAFETENSORS, ["pytorch_model.bin"], ["model-*.safetensors"]]

_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_SAMPLED_VALUES = 256


def fetch(name: str, revision: str | None, *parts: Part) -> Path:
    """A folder that holds all `parts` of a network. The Hub is asked only for what is not here.

    Args:
        name: A name on the Hub, or a folder.
        revision: By default the pinned one, or else the newest at the time of the first fetch.
    """
    if Path(name).expanduser().is_dir():
        return _require_whole(Path(name).expanduser(), name, None, parts)
    pin = PINS.get(name)
    revision = revision or (pin.revision if pin else None)
    digest = pin.weights if pin and revision == pin.revision else None
    if folder := _users_copy(name):
        return _require_whole(folder, name, digest, parts)
    folder = _cached(name, revision, parts)
    if not folder or _fault(folder, digest, parts):
        folder = _require_whole(_download(name, revision, parts, digest), name, digest, parts)
    return folder


def pinned_revision(name: str, revision: str | None, *parts: Part) -> str | None:
    """The commit that `fetch` gives, for a stored model to keep. A user's folder has none."""
    if name in PINS and not revision:
        return PINS[name].revision
    folder = fetch(name, revision, *parts)
    return folder.name if folder.parent.name == "snapshots" else revision


def is_copy_of(folder: str, name: str) -> bool:
    """Whether a folder holds the very weights of a pinned network."""
    path = Path(folder).expanduser()
    return name in PINS and not _fault(path, PINS[name].weights, [SAFETENSORS])


def weights_file(folder: Path) -> Path:
    return _files(folder, WEIGHTS)[0]


def open_arrays(file: Path) -> Any:
    from safetensors import safe_open

    return safe_open(file, "np")


def weights_digest(file: Path) -> str:
    """Of the start of every tensor: quick, and the same for a copy that was saved again."""
    starts = set()
    with open_arrays(file) as weights:
        for part in map(weights.get_slice, weights.keys()):
            if part.get_dtype() in ("F16", "F32", "F64"):  # numpy has no others.
                shape = part.get_shape()
                rows = -(-_SAMPLED_VALUES // max(1, math.prod(shape[1:])))
                values = part[: min(rows, shape[0])] if shape else part[...]
                starts.add(values.ravel()[:_SAMPLED_VALUES].astype("float32").tobytes())
    return hashlib.sha256(b"".join(sorted(starts))).hexdigest()[:16]


def _users_copy(name: str) -> Path | None:
    if name == OWLVIT and (folder := os.environ.get("MMREF_OWLVIT")):
        return Path(folder).expanduser()
    root = os.environ.get(TOWERS_VARIABLE)
    return copy if root and (copy := Path(root, name).expanduser()).is_dir() else None


def _cached(name: str, revision: str | None, parts: Sequence[Part]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        names = (form[0] for part in parts for form in part)
        found = (try_to_load_from_cache(name, file, revision=revision) for file in names)
        return next((Path(path).parent for path in found if isinstance(path, str)), None)
    except HFValidationError as error:
        raise MMRefError(f"{name} is neither a folder nor a name on the Hub.") from error


def _download(name: str, revision: str | None, parts: Sequence[Part], digest: str | None) -> Path:
    """Small files come first, so a download that is cut short always lacks one of the parts."""
    from huggingface_hub import snapshot_download

    def get(files: Sequence[str], again: bool = False) -> Path:
        only: dict = {"allow_patterns": list(files), "ignore_patterns": "*/*"}
        return Path(snapshot_download(name, revision=revision, force_download=again, **only))

    try:
        folder = get(_SMALL_FILES)
        for part in parts:
            for form in part if part in (WEIGHTS, SAFETENSORS) else ():
                if not _files(folder, part):
                    get(form)
            if (files := _files(folder, part)) and _fault(folder, digest, [part]):
                get([file.name for file in files], again=True)
        return folder
    except Exception as error:  # The client and the network each raise their own kinds.
        at = f" at revision {revision}" if revision else ""
        raise MMRefError(f"Cannot fetch {name}{at}: {first_line(error)} {_mend(name)}") from error


def _mend(name: str) -> str:
    return f"Connect to huggingface.co once, or put a whole copy in ${TOWERS_VARIABLE}/{name}."


def _require_whole(folder: Path, name: str, digest: str | None, parts: Sequence[Part]) -> Path:
    if fault := _fault(folder, digest, parts):
        mend = _mend(name) if folder.parent.name == "snapshots" else "Copy the whole model there."
        raise MMRefError(f"Cannot use {folder} as {name}: {fault}. {mend}")
    return folder


def _files(folder: Path, part: Part) -> list[Path]:
    for form in part:
        found = [sorted(filter(Path.is_file, folder.glob(pattern))) for pattern in form]
        if all(found):
            return [file for files in found for file in files]
    return []


def _fault(folder: Path, digest: str | None, parts: Sequence[Part]) -> str | None:
    """transformers makes up a tokeniser for a folder that lacks one, and raises nothing."""
    from safetensors import SafetensorError

    for part in parts:
        if not (files := _files(folder, part)):
            return f"it lacks {' or '.join(' with '.join(form) for form in part)}"
        for file in files:
            try:
                if not file.stat().st_size:
                    return f"{file.name} is empty"
                if file.suffix == ".json":
                    json.loads(file.read_bytes())
                elif file.suffix == ".safetensors" and digest not in (None, weights_digest(file)):
                    return f"{file.name} holds another model's weights"
            except (ValueError, SafetensorError):
                return f"{file.name} is damaged or cut short"
    return None
