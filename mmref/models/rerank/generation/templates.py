"""One function for each kind of expression. Each gives None if its draw is not clearly true."""

import re
import string
from collections.abc import Callable
from itertools import chain
from random import Random

import numpy as np

from mmref.models.rerank.generation.nouns import (
    ADJECTIVES,
    BODY_PARTS,
    CLOTHES,
    NOUNS,
    PARTS,
    PEOPLE,
    plural,
)
from mmref.models.rerank.generation.scene import PLAIN_COLOURS, Expression, Group, Scene

Template = Callable[[Scene, Random], Expression | None]

_GAP = 0.04  # Of the photo's side. Nearer than this, two objects have no clear order.
_MOST_TARGETS = 8
_ORDINALS = "first", "second", "third", "fourth", "fifth"
_NUMBERS = "two", "three", "four", "five", "six", "seven", "eight"
# Each side's axis and sign, and the words for lying that way from something.
_SIDES = {
    "left": (0, -1, ("left of", "to the left of", "on the left side of")),
    "right": (0, 1, ("right of", "to the right of", "on the right side of")),
    "top": (1, -1, ("above", "over")),
    "bottom": (1, 1, ("below", "under", "beneath")),
}
_COMMANDS = (
    *("pick up {}", "grab {}", "find {}", "show me {}", "where is {}", "point to {}", "select {}"),
    *("click on {}", "look at {}", "go to {}", "hand me {}", "bring me {} please", "locate {}"),
    *("can you find {}", "please get {}", "i want {}", "follow {}", "move {}", "segment {}"),
    *("give me {}", "take {}", "could you pass me {}", "highlight {}", "i am looking for {}"),
)
_LINKS = (
    *("on", "in", "at", "with", "behind", "in front of", "near", "against", "facing", "passing"),
    *("standing by", "sitting on", "lying on", "going past", "moving towards", "holding", "along"),
    *("carrying", "riding", "looking at", "that is close to", "touching", "across from"),
)
_COLOUR_WORD = re.compile(rf"\b({'|'.join(PLAIN_COLOURS)})\b")
_DETAILS = {*NOUNS, *PLAIN_COLOURS, *chain(*ADJECTIVES.values())} - {
    *("person", "guy", "one", "top", "back", "background", "his", "her", "their", "some")
}
_PERSON_WORD = re.compile(rf"\b({'|'.join(PEOPLE)}|shirt|jacket)\b")


def the(words: str, rng: Random) -> str:
    """People often leave the article out."""
    return rng.choice(("the ", "")) + words


def _groups(scene: Scene, rng: Random, fewest: int = 1, most: int = 99) -> list[Group]:
    """In a random order, from the annotations or from OWL-ViT alike, however many each has."""
    sources = rng.sample([scene.annotated, scene.found], 2)
    groups = [group for source in sources for group in rng.sample(source, len(source))]
    return [group for group in groups if fewest <= len(group.rows) <= most]


def _group(scene: Scene, rng: Random, fewest: int = 1, most: int = 99) -> Group | None:
    return next(iter(_groups(scene, rng, fewest, most)), None)


def _least(values: np.ndarray, gap: float = _GAP) -> int | None:
    order = values.argsort()
    return int(order[0]) if len(order) == 1 or values[order[1]] - values[order[0]] > gap else None


def _one(group: Group, place: int | None, text: str) -> Expression | None:
    return None if place is None else Expression(text, (group.rows[place],))


def _only(fits: np.ndarray) -> int | None:
    return int(fits.argmax()) if fits.sum() == 1 else None


def name(scene: Scene, rng: Random) -> Expression | None:
    """An annotated object of any size. Among several, a bare name mostly means a large one."""
    if not scene.annotated:
        return None
    (group,) = rng.choices(scene.annotated, [len(x.rows) ** -1.5 for x in scene.annotated])
    (row,) = rng.choices(group.rows, (scene.areas[list(group.rows)] + 1e-6).tolist())
    return Expression(rng.choice(("the ", "the ", "a ", "")) + group.name, (row,))


def position(scene: Scene, rng: Random) -> Expression | None:
    if not (group := _group(scene, rng, 2, _MOST_TARGETS)):
        return None
    side, noun = rng.choice(["left", "right", *_SIDES]), group.name
    axis, sign, _ = _SIDES[side]
    along = -sign * scene.centres[list(group.rows), axis]
    order = along.argsort()
    rank = rng.randrange(min(len(order), len(_ORDINALS))) if len(order) > 2 else 0
    if np.sort(abs(along - along[order[rank]]))[1] < _GAP * (1 + axis):
        return None
    wordings = [f"{_ORDINALS[rank]} {noun} from the {side}"]
    if rank:
        wordings += [f"{noun} {_ORDINALS[rank]} from {side}"]
        wordings += [f"middle {noun}", f"{noun} in the middle"] * (2 * rank + 1 == len(order))
    else:
        wordings += [f"{side} {noun}", f"{side}most {noun}", f"{noun} on the {side}"] * 2
    return _one(group, int(order[rank]), the(rng.choice(wordings), rng))


def size(scene: Scene, rng: Random) -> Expression | None:
    if not (group := _group(scene, rng, 2, _MOST_TARGETS)):
        return None
    sign, words = rng.choice([(-1, ("biggest", "largest", "larger")), (1, ("smallest", "smaller"))])
    place = _least(sign * np.log(scene.areas[list(group.rows)] + 1e-6), 0.5)
    return _one(group, place, the(f"{rng.choice(words)} {group.name}", rng))


def _landmark(scene: Scene, rng: Random) -> Expression | None:
    if scene.written and rng.random() < 0.25:
        return rng.choice(scene.written)
    group = _group(scene, rng, 1, 1)
    return Expression(f"the {group.name}", group.rows) if group else None


def relation(scene: Scene, rng: Random) -> Expression | None:
    group, landmark = _group(scene, rng, rng.choice((1, 2, 2))), _landmark(scene, rng)
    if not (group and landmark) or landmark.targets[0] in group.rows:
        return None
    steps = scene.centres[list(group.rows)] - scene.centres[landmark.targets[0]]
    distances, kind = np.linalg.norm(steps, axis=1), rng.choice([*_SIDES, "near", "near", "far"])
    words: tuple[str, ...]
    if kind in _SIDES:
        axis, sign, words = _SIDES[kind]
        is_clear = sign * steps[:, axis] > np.maximum(_GAP, abs(steps[:, 1 - axis]) / 2)
        place = _only(sign * steps[:, axis] > 0) if is_clear.any() else None
    elif kind == "near":
        words = ("closest to", "nearest to") + ("next to", "near", "by", "beside") * int(
            distances.min() < 0.3
        )
        place = _least(distances, 2 * _GAP)
    else:
        words, place = ("farthest from", "furthest from"), _least(-distances, 2 * _GAP)
    return _one(group, place, the(f"{group.name} {rng.choice(words)} {landmark.text}", rng))


def subject(scene: Scene, rng: Random) -> Expression | None:
    """The only one of its name is meant, whatever follows. So the link need not be true."""
    group, mentioned = _group(scene, rng, 1, 1), _group(scene, rng)
    if not (group and mentioned) or group.rows[0] in mentioned.rows:
        return None
    colours = [x for x, has in scene.colours_of(group.rows[0]).items() if has]
    noun = " ".join([*colours[: rng.randrange(2) * (group.name not in PEOPLE)], group.name])
    first, second = rng.choices(("a", "the"), k=2)
    return Expression(f"{first} {noun} {rng.choice(_LINKS)} {second} {mentioned.name}", group.rows)


def _parts(scene: Scene, rng: Random, owner: Group) -> Group | None:
    """Things that some of the owners hold inside their boxes."""
    for group in _groups(scene, rng):
        if group.name not in PEOPLE and scene.holds(owner.rows, group.rows).any():
            return group
    return None


def part(scene: Scene, rng: Random) -> Expression | None:
    """The part is meant, and its owner only mentioned."""
    owner = rng.choice([_landmark, position])(scene, rng)
    if not owner or not (parts := _parts(scene, rng, Group("", owner.targets))):
        return None
    wordings = [f"{parts.name} on {owner.text}", f"{parts.name} in {owner.text}"]
    if parts.name in (*CLOTHES, *BODY_PARTS, *PARTS):
        wordings[1:] = [f"{parts.name} of {owner.text}"] * 2
        if len(owner.text.split()) < 4:
            wordings += [f"{owner.text.removeprefix('the ')}'s {parts.name}"] * 2
    place = _only(scene.holds(owner.targets, parts.rows)[0])
    return _one(parts, place, the(rng.choice(wordings), rng))


def owner(scene: Scene, rng: Random) -> Expression | None:
    """The one with a part, or the one without it."""
    group = _group(scene, rng, rng.choice((1, 2, 2)), 4)
    if not group or not (parts := _parts(scene, rng, group)) or parts.name in BODY_PARTS:
        return None
    has = np.asarray(scene.holds(group.rows, parts.rows).any(1))
    having, lacking = ["with the", "with a"], ["without a", "without the", "with no"]
    if parts.name in CLOTHES:
        having, lacking = [*having, "wearing a", "in the"], [*lacking, "not wearing a"]
    lacks = np.logical_not(has)
    fits, words = (lacks, lacking) if lacks.sum() == 1 and rng.random() < 0.6 else (has, having)
    return _one(group, _only(fits), the(f"{group.name} {rng.choice(words)} {parts.name}", rng))


def colour(scene: Scene, rng: Random, wanted: bool = True) -> Expression | None:
    """The one that has a colour, or if that is not `wanted`, the one that lacks it."""
    if not (group := _group(scene, rng, rng.choice((1, 2, 2)), 4)):
        return None
    noun, is_worn = group.name, group.name in PEOPLE
    known = [scene.colours_of(row, is_worn) for row in group.rows]
    words = [word for word in PLAIN_COLOURS if all(word in each for each in known)]
    seen = [word for word in words if any(each[word] for each in known)]
    if not (words := seen if seen and rng.random() < 0.8 else words):
        return None
    word = rng.choice(words)
    wordings = {
        (True, True): (f"{noun} in {word}", f"{noun} wearing {word}", f"{noun} in a {word} shirt"),
        (True, False): (f"{noun} not in {word}", f"{noun} who is not wearing {word}"),
        (False, True): (f"{word} {noun}", f"{word} {noun}", f"{noun} that is {word}"),
        (False, False): (
            *(f"{noun} that is not {word}", f"{noun} which isn't {word}"),
            *(f"non {word} {noun}", f"{noun}, not the {word} one"),
        ),
    }[is_worn, wanted]
    rows = tuple(row for row, x in zip(group.rows, known, strict=True) if x[word] == wanted)
    return Expression(the(rng.choice(wordings), rng), rows) if len(rows) < 2 else None


def not_colour(scene: Scene, rng: Random) -> Expression | None:
    return colour(scene, rng, wanted=False)


def other(scene: Scene, rng: Random) -> Expression | None:
    """Of two, the one that some expression does not mean."""
    first = _single(scene, rng, (position, size, colour))
    for group in _groups(scene, rng, 2, 2):
        if first and first.targets[0] in group.rows:
            forms = "the {} that is not {}", "the {}, but not {}", "the {} other than {}", "not {1}"
            text = rng.choice(forms).format(group.name, first.text)
            return _one(group, 1 - group.rows.index(first.targets[0]), text)
    return None


def every(scene: Scene, rng: Random) -> Expression | None:
    if not (group := _group(scene, rng, 2, _MOST_TARGETS)):
        return None
    nouns, count = plural(group.name), len(group.rows)
    wordings = [f"all the {nouns}", f"all {nouns}", f"every {group.name}"]
    wordings += [the(f"{_NUMBERS[count - 2]} {nouns}", rng)] + [f"both {nouns}"] * (count == 2)
    wordings += [f"the {nouns}", nouns] * (nouns != group.name)
    return Expression(rng.choice(wordings), group.rows)


def outer_two(scene: Scene, rng: Random) -> Expression | None:
    if not (group := _group(scene, rng, 3, _MOST_TARGETS)):
        return None
    side, nouns = rng.choice(("left", "right", "front")), plural(group.name)
    rows = np.array(group.rows)
    along = -scene.areas[rows] if side == "front" else -_SIDES[side][1] * scene.centres[rows, 0]
    if np.diff(np.sort(along))[1] < _GAP:
        return None
    wordings = f"two {nouns} {'in' if side == 'front' else 'on the'} {side}", f"{side} two {nouns}"
    return Expression(the(rng.choice(wordings), rng), tuple(rows[along.argsort()[:2]].tolist()))


def _single(scene: Scene, rng: Random, kinds: tuple[Template, ...]) -> Expression | None:
    if scene.written and rng.random() < 0.75:
        return rng.choice(scene.written)
    made = rng.choice(kinds)(scene, rng)
    return made if made and len(made.targets) == 1 else None


def both(scene: Scene, rng: Random) -> Expression | None:
    first, second = (_single(scene, rng, (_landmark, position, colour)) for _ in range(2))
    if not (first and second) or first.targets == second.targets:
        return None
    form = rng.choice(("{} and {}",) * 8 + ("{} as well as {}", "both {} and {}"))
    texts = (x.text if x.text.startswith("the ") else the(x.text, rng) for x in (first, second))
    return Expression(form.format(*texts), first.targets + second.targets)


def command(expression: Expression, rng: Random) -> Expression:
    text = expression.text
    has_article = re.match(r"(the|an?|all|both|every|his|her|their|some|one|not)\b", text)
    wording = rng.choice(_COMMANDS).format(text if has_article else f"the {text}")
    return Expression(wording, expression.targets)


def missing_thing(scene: Scene, rng: Random) -> Expression | None:
    if not scene.missing:
        return None
    noun = rng.choice(scene.missing)
    wordings = [noun] * 4 + [plural(noun), f"{rng.choice(PLAIN_COLOURS)} {noun}"]
    wordings += [f"{noun} on the {rng.choice(list(_SIDES))}"]
    if group := _group(scene, rng):
        wordings += [f"{noun} next to the {group.name}", f"{group.name} with the {noun}"]
    return Expression(the(rng.choice(wordings), rng))


def missing_category(scene: Scene, rng: Random) -> Expression | None:
    """Another photo's expression. It must name its category: "the left one" fits anywhere."""
    if not scene.elsewhere:
        return None
    text, category = rng.choice(scene.elsewhere)
    is_named = _PERSON_WORD.search(text) if category == "person" else category in text
    return Expression(text) if is_named and category in scene.missing else None


def missing_colour(scene: Scene, rng: Random) -> Expression | None:
    """An expression that people wrote, with a colour that none of its category has here."""
    own = [
        (x.text, y.name) for x in scene.written for y in scene.annotated if x.targets[0] in y.rows
    ]
    coloured = [x for x in rng.choice((own, scene.elsewhere)) if _COLOUR_WORD.search(x[0])]
    if not coloured:
        return None
    text, category = rng.choice(coloured)
    rows = [row for x in scene.annotated if x.name == category for row in x.rows]
    known = [scene.colours_of(row) for row in rows if scene.areas[row] > 0.02]
    lacked = [word for word in PLAIN_COLOURS if all(x.get(word) is False for x in known)]
    if not (known and lacked):
        return None
    return Expression(
        _COLOUR_WORD.sub(lambda x: x[0] if x[0] in lacked else rng.choice(lacked), text)
    )


def missing_detail(scene: Scene, rng: Random) -> Expression | None:
    """Another photo's expression with two details that nobody mentions here. Few of those fit."""
    said = {word for x in (*scene.written, *scene.annotated) for word in x[0].split()}
    said |= {x.name for x in scene.found if x.name not in PEOPLE}
    here = {x.name for x in scene.annotated}
    texts = [
        text
        for text, category in scene.elsewhere
        if category in here and len(_DETAILS.intersection(text.split()) - said) >= 2
    ]
    return Expression(rng.choice(texts)) if texts else None


def gibberish(scene: Scene, rng: Random) -> Expression:
    """Struck keys, or words of no language."""

    def word() -> str:
        if rng.random() < 0.4:
            return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 7)))
        syllables = range(rng.randint(1, 4))
        return "".join(rng.choice("bcdfghjklmnprstvz") + rng.choice("aeiou") for _ in syllables)

    start = rng.choice(("", "", "", "the", "la", "el", "le", "der", "die", "il", "de", "un"))
    return Expression(" ".join([start, *(word() for _ in range(rng.randint(1, 3)))]).strip())


TEMPLATES: dict[str, Template] = {
    template.__name__: template
    for template in (
        *(name, position, size, relation, subject, part, owner, colour, not_colour, other),
        *(every, outer_two, both, missing_thing, missing_category, missing_colour),
        *(missing_detail, gibberish),
    )
}
