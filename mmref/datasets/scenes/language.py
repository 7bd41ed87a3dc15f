"""Expressions about a scene of shapes, each true of exactly one of them."""

import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

MARGIN = 6  # Pixels by which a comparison must hold, so that a person would agree with it.
ORDINALS = ("first", "second", "third", "fourth")


@dataclass(frozen=True)
class Shape:
    form: str
    colour: str
    size: str
    box: tuple[int, int, int, int]

    @property
    def centre(self) -> tuple[float, float]:
        return (self.box[0] + self.box[2]) / 2, (self.box[1] + self.box[3]) / 2

    @property
    def attributes(self) -> tuple[str, str, str]:
        return self.form, self.colour, self.size

    def names(self) -> list[str]:
        nouns = (self.form, "shape")
        adjectives = ("", f"{self.colour} ", f"{self.size} ", f"{self.size} {self.colour} ")
        return [adjective + noun for adjective in adjectives for noun in nouns]


Expression = tuple[str, Shape]
Groups = dict[str, list[Shape]]  # Each name, such as "red circle", and the shapes that bear it.

_DISTANCE_FROM: dict[str, Callable[[Shape], float]] = {
    "left": lambda shape: shape.centre[0],
    "right": lambda shape: -shape.centre[0],
    "top": lambda shape: shape.centre[1],
    "bottom": lambda shape: -shape.centre[1],
}
_TOWARDS = {"left": "left of", "right": "right of", "top": "above", "bottom": "below"}


def _ranked(shapes: Sequence[Shape], rank: int, key: Callable[[Shape], float]) -> Shape | None:
    """The shape at `rank` by `key`, if it stands clear of the ones before and after it."""
    shape = sorted(shapes, key=key)[rank]
    is_clear = all(abs(key(other) - key(shape)) >= MARGIN for other in shapes if other != shape)
    return shape if is_clear else None


def _rivals(groups: Groups) -> Iterator[tuple[str, list[Shape]]]:
    """The one-word names that do not tell their bearers apart."""
    return ((name, group) for name, group in groups.items() if len(group) > 1 and " " not in name)


def _attributes(groups: Groups) -> Iterator[Expression]:
    return ((f"the {name}", group[0]) for name, group in groups.items() if len(group) == 1)


def _positions(groups: Groups) -> Iterator[Expression]:
    for name, group in _rivals(groups):
        for side, distance in _DISTANCE_FROM.items():
            if shape := _ranked(group, 0, distance):
                yield f"the {side}most {name}", shape
                yield f"the {name} {'on' if side in ('left', 'right') else 'at'} the {side}", shape


def _ordinals(groups: Groups) -> Iterator[Expression]:
    for name, group in _rivals(groups):
        for side, distance in _DISTANCE_FROM.items():
            for rank in range(1, min(len(group) - 1, 3)):
                if shape := _ranked(group, rank, distance):
                    yield f"the {ORDINALS[rank]} {name} from the {side}", shape


def _relations(groups: Groups) -> Iterator[Expression]:
    for landmark, (anchor, *namesakes) in groups.items():
        if namesakes or landmark != f"{anchor.colour} {anchor.form}":
            continue
        for name, group in _rivals(groups):
            others = [shape for shape in group if shape != anchor]
            if len(others) < 2:
                continue
            gaps = {shape: math.dist(shape.centre, anchor.centre) for shape in others}
            if shape := _ranked(others, 0, gaps.__getitem__):
                yield f"the {name} nearest the {landmark}", shape
            for side, distance in _DISTANCE_FROM.items():
                first, second = sorted(others, key=distance)[:2]
                if distance(first) + MARGIN <= distance(anchor) <= distance(second) - MARGIN:
                    yield f"the {name} {_TOWARDS[side]} the {landmark}", first


KINDS = {
    "attribute": _attributes,
    "position": _positions,
    "ordinal": _ordinals,
    "relation": _relations,
}
SET_KINDS = ("plural", "conjunction", "negation", "absent")


def group_by_name(shapes: Sequence[Shape]) -> Groups:
    groups: Groups = {}
    for shape in shapes:
        for name in shape.names():
            groups.setdefault(name, []).append(shape)
    return groups


def describe(shapes: Sequence[Shape], per_kind: int, rng: random.Random) -> list[Expression]:
    """Up to `per_kind` expressions of each kind, drawn from all that hold in the scene."""
    groups = group_by_name(shapes)
    expressions = []
    for generate in KINDS.values():
        possible = list(generate(groups))
        expressions += rng.sample(possible, min(per_kind, len(possible)))
    return expressions


def kind_of(text: str, targets: int = 1) -> str:
    """Which of `KINDS` or `SET_KINDS` a generated expression with that many targets is."""
    if not targets:
        return "absent"
    patterns = {
        "negation": " not ",
        "conjunction": " and ",
        "plural": "s$",
        "ordinal": " from ",
        "relation": " (of|above|below|nearest) ",
        "position": "most | the ",
    }
    return next((kind for kind, mark in patterns.items() if re.search(mark, text)), "attribute")
