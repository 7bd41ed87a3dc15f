"""Expressions about a scene of shapes that mean a set of them, which may be empty."""

import itertools
import random
from collections.abc import Iterator, Sequence

from mmref.datasets.scenes.language import Groups, Shape, group_by_name

SetExpression = tuple[str, list[Shape]]
Attributes = Sequence[Sequence[str]]  # The values of each attribute, such as every colour.

_COUNTS = {2: "two", 3: "three", 4: "four", 5: "five", 6: "six"}


def _wordings(name: str, count: int) -> list[str]:
    if count == 1:
        return [f"the {name}"]
    return [f"the {name}s", f"all the {name}s", f"the {_COUNTS[count]} {name}s"]


def _plurals(groups: Groups) -> Iterator[SetExpression]:
    for name, group in groups.items():
        if len(group) > 1:
            yield from ((text, group) for text in _wordings(name, len(group)))


def _conjunctions(groups: Groups) -> Iterator[SetExpression]:
    single = [(name, group[0]) for name, group in groups.items() if len(group) == 1]
    for (first, one), (second, other) in itertools.permutations(single, 2):
        if one != other:
            yield f"the {first} and the {second}", [one, other]


def _negations(groups: Groups) -> Iterator[SetExpression]:
    for name, group in groups.items():
        forms = {shape.form for shape in group}
        for value in dict.fromkeys(value for shape in group for value in shape.attributes):
            rest = [shape for shape in group if value not in shape.attributes]
            if len(rest) == 1:
                yield f"the {name} that is not {'a ' * (value in forms)}{value}", rest
            elif rest:
                yield f"the {name}s that are not {value}{'s' * (value in forms)}", rest


def _absences(
    groups: Groups, attributes: Attributes, rng: random.Random
) -> Iterator[SetExpression]:
    """True expressions with one attribute changed, so that the words alone give nothing away."""
    for (name, group), values in itertools.product(groups.items(), attributes):
        for old in set(values).intersection(name.split()):
            changed = (name.replace(old, new) for new in values)
            if absent := [other for other in changed if other not in groups]:
                yield rng.choice(_wordings(rng.choice(absent), len(group))), []


def describe_sets(
    shapes: Sequence[Shape], attributes: Attributes, per_kind: int, rng: random.Random
) -> list[SetExpression]:
    """Up to `per_kind` plurals, conjunctions, negations and absent things each."""
    groups = group_by_name(shapes)
    kinds = _plurals(groups), _conjunctions(groups), _negations(groups)
    expressions = []
    for kind in (*kinds, _absences(groups, attributes, rng)):
        possible = list(dict(kind).items())
        expressions += rng.sample(possible, min(per_kind, len(possible)))
    return expressions
