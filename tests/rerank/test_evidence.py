"""Two people side by side, each with a shirt: the left one's is red, and the right one's blue."""

import pytest
import torch

from mmref.models.rerank.owl_evidence import VIEWS, likenesses, weigh_evidence

PERSON, SHIRT, RED, BLUE = torch.eye(4)
BOXES = torch.tensor([[0, 0, 0.5, 1], [0.5, 0, 1, 1], [0.1, 0.3, 0.4, 0.6], [0.6, 0.3, 0.9, 0.6]])
OWN, HELD, BEST_HELD, BY_PARTS, GAIN = 0, 5, 6, 7, 8


@pytest.fixture
def evidence():
    """(person, token, view) for "blue shirt", whose tokens follow the slot of the sentence."""
    embeddings = torch.stack([PERSON, PERSON, 0.8 * SHIRT + 0.6 * RED, 0.8 * SHIRT + 0.6 * BLUE])
    photo = {
        "embeddings": embeddings,
        "gains": torch.tensor([[-1.0, 4]] * 4),
        "cells": torch.tensor([0, 1]),
        "objectness": torch.zeros(2),
        "insides": embeddings[:2],
        "colours": torch.tensor([[0.0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 0]]),
        "cell_colours": torch.tensor([[0.0, 0], [0, 0], [1, 0], [0, 1]]),
        "cell_boxes": BOXES,
    }
    whole = embeddings[3]
    texts = {
        "queries": torch.stack([whole, BLUE, SHIRT, whole, BLUE, whole]).view(1, 2, 3, 4),
        "mask": torch.ones(1, 3, dtype=torch.bool),
        "colours": torch.tensor([[[0.0, 0], [0, 1], [0, 0]]]),
    }
    return weigh_evidence(
        photo, texts | {"likeness": likenesses(photo, texts)}, torch.tensor([[0, 1]])
    )[0]


def test_a_word_that_fits_both_tells_them_apart_nowhere(evidence):
    torch.testing.assert_close(evidence[0, 2, :VIEWS], evidence[1, 2, :VIEWS])


def test_a_pair_is_found_in_a_part_of_the_right_person(evidence):
    left, right = evidence[:, 2, VIEWS : 2 * VIEWS]
    # OWL-ViT's logit is 4 * (cosine - 1): -4 on a person, -1.44 on the red shirt, 0 on the blue.
    assert [left[OWN], right[OWN]] == pytest.approx([0.5, 0.5])
    assert [left[BEST_HELD], right[BEST_HELD]] == pytest.approx([2.5 - 0.72, 2.5], abs=1e-3)
    assert right[HELD] - left[HELD] == pytest.approx(1.44, abs=0.01)
    assert right[BY_PARTS] == pytest.approx(0.72, abs=0.01)
    # "Blue" raises the cosine of 0.8 by 0.2 on one shirt, and lowers it by 0.16 on the other.
    assert right[GAIN] == pytest.approx(20 * 0.18, abs=0.01)


def test_a_colour_word_is_checked_on_the_body_and_on_the_part_named(evidence):
    assert evidence[1, 1, -4:].tolist() == pytest.approx([0, 3, 0, 3], abs=1e-3)
    assert not evidence[:, 2, -4:].any()
