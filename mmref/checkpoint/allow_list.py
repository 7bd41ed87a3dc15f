"""What a stored description may ask for. Unlike a config, it can come from anyone."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from mmref.config.overrides import registered
from mmref.utils.errors import MMRefError
from mmref.utils.files import cache_dir, staged
from mmref.utils.nested import Json, nested_dicts

TRUST_VARIABLE = "MMREF_TRUST"
MAX_WHOLE_NUMBER = 2**20

_STOCK_PACKAGES = ("mmdet", "mmengine", "mmcv", "torch", "torchvision", "transformers")
# Among the rest of MMDetection are types that run a config file or fetch from the Hub as they
# are built. These are backbones, necks, the bundled detectors' parts, layers, losses and box rules.
_STOCK_PARTS = re.compile(
    r"mmdet\.models\.(detectors\.(faster_rcnn|centernet)|data_preprocessors\.data_preprocessor"
    r"|(backbones|necks)\.\w+|layers\.(activations|dropblock|se_layer)|dense_heads\.(rpn|centernet)_head"
    r"|roi_heads\.(standard_roi_head|roi_extractors\.\w+|shared_heads\.res_layer"
    r"|bbox_heads\.(convfc_)?bbox_head)|losses\.\w+"
    r"|task_modules\.(assigners|coders|prior_generators|samplers)\.\w+)"
    r"|mmcv\.cnn\.bricks\.\w+|torch\.nn\.modules\.\w+|mmengine\.model\.base_model\.\w+"
)
# Looked up in `mmcv.ops` or by the FPG neck, not in a registry.
_OPERATORS = ("nms", "soft_nms", "RoIAlign", "conv", "interpolation_conv", "last_conv")
_PUBLISHED_TOWER = re.compile(
    r"timm/\w[\w-]*(\.(?!pth$|bin$|safetensors$)\w+)?|google/owlvit-[\w-]+"
    r"|facebook/sam2(\.1)?-hiera-[\w-]+"
)
# These say how training started, or which code the transformers library should fetch.
_NOT_NEEDED = re.compile(r"init_cfg|auto_map|_name_or_path|.*_implementation.*")
_NAMES_A_SOURCE = re.compile(
    r"(^|_)(path|file|filename|dir|folder|url|checkpoint|hub|repo|pretrained)s?(_|$)"
)
_LOCATION = re.compile(
    r"\w+://.*|([/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]).+|[\w.@-]+([/\\][\w.@-]+)+", re.S
)
# What was learned from data or taken from a tokeniser, in which any text or count may occur.
_CONTENT = {
    *("attribute_counts", "attribute_words", "classes", "names", "subwords", "vocabulary"),
    *("id2label", "label2id", "task_specific_params"),
}
# Sizes that no weight has, so the stored weights do not bound them.
_LARGEST = {"output_size": 64, "sampling_ratio": 16, "pad_size_divisor": 1024, "pad_size": 4096}


def allowed_config(part: Json) -> Json:
    """A stored model's config, less what building it does not need; or else a refusal."""
    kinds = _allowed_kinds(part["type"]) if part.get("type") is not None else []
    return allowed_arguments(part, kinds)


def allowed_arguments(part: Json, kinds: list[Any]) -> Json:
    kept: Json = {}
    for key, value in part.items():
        if not isinstance(key, str):
            _refuse(f"has the key {key!r}, which is not a name.")
        if key == "_scope_":  # MMEngine would import it.
            _refuse(f"names the scope {value!r}, which is not allowed.")
        if key == "pretrained" and kinds and not any(map(_loads_as_it_is_built, kinds)):
            kept[key] = None
        elif not _NOT_NEEDED.fullmatch(key):
            kept[key] = value if key in _CONTENT else _allowed_value(key, value)
    return kept


def _allowed_value(key: str, value: Any) -> Any:
    if _is_outside_source(key, value):
        _require_trust(key, value)
    elif isinstance(value, dict):
        if key == "architecture" and "model_type" in value:
            _check_architecture(value["model_type"])
        return allowed_config(value)
    elif isinstance(value, list):
        for item in value:
            _check_as_entry(item)
        return [_allowed_value(key, item) for item in value]
    elif isinstance(value, int) or (isinstance(value, float) and key in _LARGEST):
        limit = _LARGEST.get(key, MAX_WHOLE_NUMBER)
        if abs(value) > limit:
            _refuse(f"sets {key} to {value:,}; the limit is {limit:,}.")
    return value


def _check_as_entry(item: Any) -> None:
    """`dict()` makes a dict of a list of pairs, so a pair is checked as a key and its value too."""
    if isinstance(item, list | dict) and len(item) == 2:
        key, value = item
        is_a_part = isinstance(item, dict) and key == "type"
        if isinstance(key, str) and not is_a_part and allowed_config({key: value}) != {key: value}:
            _refuse(f"sets {key} within a list, which is not allowed.")


def _is_outside_source(key: str, value: Any) -> bool:
    """Whether it names a file, an address, or anything on the Hub but a published tower."""
    if not (value and isinstance(value, str)):
        return bool(value) and "pretrained" in key
    if key == "pretrained":  # A folder of a tower's name would be read in the Hub's place.
        return not _PUBLISHED_TOWER.fullmatch(value) or os.path.lexists(value)
    if key == "paths" and value in ("bu", "td"):  # The FPG neck's pathways.
        return False
    if key == "revision":
        return not re.fullmatch("main|[0-9a-f]{40}", value)
    return bool(_NAMES_A_SOURCE.search(key) or _LOCATION.fullmatch(value))


def allowed_data(data: Json) -> Json:
    """Where a model's own data is. Only mmref's readers and plug-ins are let near that path."""
    for _, part in nested_dicts(data):
        kinds = _registered_kinds(part["type"]) if "type" in part else []
        if "_scope_" in part or not all(hasattr(kind, "records") for kind in kinds):
            _refuse(f"reads its data with {part.get('type')!r}, which is not allowed. Give --data.")
    return data


def _registered_kinds(name: object) -> list[Any]:
    """MMEngine imports any `type` that it does not know, and importing runs code."""
    if not (kinds := registered(name)):
        _refuse(
            f"names the type {name!r}, which is not registered. If it comes from a plug-in that "
            "you trust, pass --plugin MODULE, or import that module first."
        )
    return kinds


def _allowed_kinds(name: object) -> list[Any]:
    kinds = [] if name in _OPERATORS else _registered_kinds(name)
    if any(_is_stock(kind) and not _STOCK_PARTS.fullmatch(kind.__module__) for kind in kinds):
        _refuse(
            f"names MMDetection's {name!r}, which stored models may not use. Give a config that "
            "you trust (mmref test CONFIG CHECKPOINT), or register a subclass in a --plugin."
        )
    return kinds


def _is_stock(kind: Any) -> bool:
    return kind.__module__.partition(".")[0] in _STOCK_PACKAGES


def _check_architecture(name: object) -> None:
    """Some of transformers' other configs ask the Hub for a backbone as they are made."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES

    if name not in ("owlvit", *MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES):
        _refuse(f"names the architecture {name!r}, which is not a text encoder.")


def _loads_as_it_is_built(kind: Any) -> bool:
    return hasattr(kind, "is_tower") or "pretrained" in getattr(kind, "learned_fields", ())


def trust_sources_of(config: Json) -> None:
    """Let the models that the user trains here name the sources that the user's config does."""
    for _, part in nested_dicts(config):
        for key, source in part.items():
            if key not in _CONTENT and isinstance(source, str) and _is_outside_source(key, source):
                # Where the cache cannot be written, training is still of use.
                with suppress(MMRefError), staged(_trust_mark(source)) as draft:
                    draft.write_text(ascii(source))


def _trust_mark(source: str) -> Path:
    where = Path(source).resolve() if os.path.lexists(source) else source
    return cache_dir() / "trusted" / hashlib.sha256(ascii(str(where)).encode()).hexdigest()


def _require_trust(key: str, source: Any) -> None:
    listed = os.environ.get(TRUST_VARIABLE, "").split(",")
    if not (isinstance(source, str) and (source in listed or _trust_mark(source).exists())):
        _refuse(
            f"sets {key} to {source!r}, a source outside the model that is not known here. If you "
            f"trust it, put it in {TRUST_VARIABLE}, a list with commas."
        )


def _refuse(fault: str) -> NoReturn:
    raise MMRefError(f"The stored model {fault}")
