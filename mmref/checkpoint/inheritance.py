"""What a config takes over from a trained model: its vocabulary, its towers, and the like."""

import copy

from mmref.checkpoint import hub
from mmref.checkpoint.allow_list import allowed_arguments
from mmref.config.data_values import learners
from mmref.config.stock_bert import replace_stock_bert
from mmref.utils.errors import MMRefError
from mmref.utils.nested import nested_dicts


def inherit_learned(config: dict, earlier: dict) -> dict:
    """`config` with what the same parts of a trained model's config had learned."""
    config, earlier_parts = copy.deepcopy(config), dict(nested_dicts(earlier))
    replace_stock_bert(config)
    for path, part, kind in learners(config):
        source = earlier_parts.get(path, {})
        if source.get("type") == part["type"]:
            known = {key: source[key] for key in kind.learned_fields if key in source}
            if known.get("pretrained") and part.get("pretrained"):
                _require_same_tower(".".join(map(str, ("model", *path))), part, known)
                if part["pretrained"] != known.pop("pretrained"):
                    known.pop("revision", None)
            news = {key: x for key, x in known.items() if key not in part or part[key] != x}
            part.update(allowed_arguments(news, [kind]))
    return config


def _require_same_tower(key: str, named: dict, trained: dict) -> None:
    """What was trained on one frozen network is of no use on another."""
    ours, theirs = named["pretrained"], trained["pretrained"]
    if ours == theirs and named.get("revision") and trained.get("revision"):
        ours, theirs = (f"{part['pretrained']} at {part['revision']}" for part in (named, trained))
    if not (ours == theirs or hub.is_copy_of(ours, theirs) or hub.is_copy_of(theirs, ours)):
        raise MMRefError(
            f"The config names {ours} as {key}.pretrained, but the model was trained on {theirs}. "
            "Name that one, or train a new model with --init none."
        )
