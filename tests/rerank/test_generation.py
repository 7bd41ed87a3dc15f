from random import Random

import numpy as np
import pytest
import torch

from mmref.models.rerank.appearance import COLOUR_WORDS
from mmref.models.rerank.generation.nouns import ADJECTIVES, NOUNS, plural
from mmref.models.rerank.generation.scene import Expression, Group, Scene
from mmref.models.rerank.generation.teacher import Teacher
from mmref.models.rerank.generation.templates import TEMPLATES, command
from mmref.utils.words import split_words

# Three cups in a row that grow to the right, two men, and a hat on the left man.
BOXES = np.array(
    [
        *([0.1, 0.8, 0.15, 0.85], [0.4, 0.8, 0.5, 0.9], [0.7, 0.75, 0.9, 0.95]),
        *([0.0, 0.0, 0.3, 0.6], [0.6, 0.0, 0.9, 0.6], [0.1, 0.0, 0.2, 0.1]),
    ]
)
COLOURS = "red", "blue", "red", "green", "white", "black"


def table():
    shares = np.array([[[word == colour for word in COLOUR_WORDS]] * 3 for colour in COLOURS])
    return Scene(
        boxes=BOXES,
        annotated=[Group("cup", (0, 1, 2)), Group("person", (3, 4))],
        found=[Group("hat", (5,))],
        written=[Expression("guy in green", (3,))],
        elsewhere=[("brown dog", "dog"), ("left one", "dog"), ("a cup", "cup")],
        missing=["dog"],
        cell_boxes=BOXES,
        cell_colours=shares.astype(float),
    )


@pytest.fixture(scope="module")
def meanings():
    """Everything that the templates write about the table, with each text's sets of targets."""
    found, rng = {}, Random(0)
    for template in TEMPLATES.values():
        for made in filter(None, (template(table(), rng) for _ in range(700))):
            text = made.text.removeprefix("the ")
            found.setdefault(text, set()).add(tuple(sorted(made.targets)))
    return found


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        ("leftmost cup", (0,)),
        ("third cup from the right", (0,)),
        ("middle cup", (1,)),
        ("biggest cup", (2,)),
        ("person farthest from the hat", (4,)),
        ("hat of guy in green", (5,)),
        ("person with a hat", (3,)),
        ("person without a hat", (4,)),
        ("blue cup", (1,)),
        ("cup that is not red", (1,)),
        ("person not in green", (4,)),
        ("not guy in green", (4,)),
        ("all the cups", (0, 1, 2)),
        ("two cups on the right", (1, 2)),
        ("guy in green and the hat", (3, 5)),
        ("yellow cup", ()),
        ("guy in purple", ()),
        ("brown dog", ()),
    ],
)
def test_a_generated_expression_means_what_it_says(meanings, text, targets):
    assert meanings[text] == {targets}


@pytest.mark.parametrize("text", ["red cup", "top cup", "top person", "left one", "guy in white"])
def test_what_is_ambiguous_or_may_be_false_is_not_written(meanings, text):
    assert text not in meanings


def test_a_command_keeps_its_targets_and_has_one_article():
    rng = Random(0)
    for text in ("cup", "the cup"):
        made = command(Expression(text, (2,)), rng)
        assert made.targets == (2,)
        assert split_words(made.text).count("the") == 1


def test_any_layout_gives_readable_texts_about_its_own_boxes():
    random, rng = np.random.default_rng(0), Random(0)
    for count in random.integers(0, 12, 150):
        boxes = np.sort(random.integers(0, 5, (count, 2, 2)) / 4, 1).reshape(-1, 4)  # Many ties.
        groups = [Group(NOUNS[n], tuple(range(n, count, 3))) for n in range(min(3, count))]
        scene = Scene(boxes, groups, [], [], [])
        for made in filter(None, (template(scene, rng) for template in TEMPLATES.values())):
            assert split_words(made.text)
            assert len(set(made.targets)) == len(made.targets)
            assert set(made.targets) <= set(range(count))


def test_plurals():
    nouns = "woman", "knife", "glass", "strawberry", "toy", "jeans", "tomato", "cup"
    expected = "women", "knives", "glasses", "strawberries", "toys", "jeans", "tomatoes", "cups"
    assert tuple(map(plural, nouns)) == expected
    assert set(NOUNS) == ADJECTIVES.keys()


class ThreeNouns:
    """A text tower on whose axes lie "cat", "fox" and "kettle"; any other text is on none."""

    def embed_texts(self, texts, device):
        axes = [[text.split()[-1] == noun for noun in ("cat", "fox", "kettle")] for text in texts]
        return torch.tensor(axes).float()


def test_owlvit_labels_a_box_with_its_best_noun_and_keeps_the_annotated_edges():
    cells = torch.tensor([[0.0, 0.0, 0.5, 0.5], [0.6, 0.6, 0.7, 0.7]])
    photo = {
        "cell_boxes": cells,
        "cells": torch.arange(2),
        "colours": torch.ones(2, 45),
        "embeddings": 12 + torch.tensor([[0.6, 0.3, 1e-5], [1e-5, 1e-5, 0.5]]).logit(),
        "gains": torch.tensor([[-12.0, 1.0]] * 2),
    }
    teacher, rng = Teacher(ThreeNouns(), "cpu"), Random(0)
    scene = Scene(np.array([[0.0, 0.0, 0.5, 0.55]]), [], [], [], [])
    phrases = teacher.look(photo, scene, rng, 30)
    assert sorted(scene.found) == [("cat", (0,)), ("kettle", (1,))]
    assert scene.missing
    assert not {"cat", "fox", "kettle"} & set(scene.missing)

    answers = teacher.answer(photo, scene, phrases, teacher.read([phrases])[0], rng)
    labels = {(x.text.split()[-1], x.targets) for x in answers if x.targets}
    assert labels == {("cat", (0,)), ("kettle", (1,))}
    np.testing.assert_allclose(scene.boxes, [[0, 0, 0.5, 0.55], [0.6, 0.6, 0.7, 0.7]])
