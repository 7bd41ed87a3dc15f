"""The parts of a model's config that come from its training data, such as the vocabulary.

A registered class lists them in `learned_fields`, and gives their values from a static method
`learn(config, records)`. When fine-tuning, that `config` already has the earlier model's values.
Without `learn`, the fields are only inherited.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from mmref.config.overrides import registered
from mmref.structures.records import Record
from mmref.utils.errors import MMRefError
from mmref.utils.nested import nested_dicts


def learners(config: dict) -> Iterator[tuple[tuple, dict, Any]]:
    for path, part in nested_dicts(config):
        for kind in registered(part.get("type")):
            if hasattr(kind, "learned_fields"):
                yield path, part, kind


def learn_from(config: dict, records: Sequence[Record]) -> dict:
    config = copy.deepcopy(config)
    for _, part, kind in learners(config):
        if hasattr(kind, "learn"):
            part.update(kind.learn(part, records))
    finds_sets = any(getattr(kind, "finds_sets", False) for kind in registered(config.get("type")))
    if not (finds_sets or config.get("finds_sets")):
        _require_single_targets(config, records)
    return config


def _require_single_targets(config: dict, records: Sequence[Record]) -> None:
    if example := next((record for record in records if record.has_sets), None):
        raise MMRefError(
            f"{config.get('type')} learns one object a text, but a text about {example.image} "
            "means none or several. Leave such texts out, or train RCCF or a re-ranking model."
        )
