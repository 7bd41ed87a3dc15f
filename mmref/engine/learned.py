"""The parts of a model's config that come from its training data, such as the vocabulary.

A registered class lists them in `learned_fields`, and gives their values from a static method
`learn(config, records)`. When fine-tuning, that `config` already has the earlier model's values.
Without `learn`, the fields are only inherited.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from mmref.core import hub
from mmref.core.errors import MMRefError
from mmref.core.folder import nested_dicts
from mmref.core.records import Record
from mmref.engine.overrides import registered
from mmref.engine.vetting import vetted_arguments


def learners(config: dict) -> Iterator[tuple[tuple, dict, Any]]:
    for path, part in nested_dicts(config):
        for kind in registered(part.get("type")):
            if hasattr(kind, "learned_fields"):
                yield path, part, kind


def inherit_learned(config: dict, earlier: dict) -> dict:
    """`config` with what the same parts of a trained model's config had learned."""
    config, earlier_parts = copy.deepcopy(config), dict(nested_dicts(earlier))
    for path, part, kind in learners(config):
        source = earlier_parts.get(path, {})
        if source.get("type") == part["type"]:
            known = {key: source[key] for key in kind.learned_fields if key in source}
            if known.get("pretrained") and part.get("pretrained"):
                _require_same_tower(".".join(map(str, ("model", *path))), part, known)
                if part["pretrained"] != known.pop("pretrained"):
                    known.pop("revision", None)
            news = {key: x for key, x in known.items() if key not in part or part[key] != x}
            part.update(vetted_arguments(news, [kind]))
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


def learn_from(config: dict, records: Sequence[Record]) -> dict:
    config = copy.deepcopy(config)
    for _, part, kind in learners(config):
        if hasattr(kind, "learn"):
            part.update(kind.learn(part, records))
    return config
