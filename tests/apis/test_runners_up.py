import numpy as np
import pytest

from mmref.structures.answers import choose_objects, distinct_objects

DOG, OTHER_DOG = (0, 0, 40, 40), (200, 0, 240, 40)
BED, BLANKET, PILLOW = (0, 100, 300, 300), (0, 100, 140, 300), (0, 100, 60, 200)
ADULT, CHILD = (0, 0, 100, 300), (20, 150, 80, 300)


def ranked(*pairs):
    boxes, scores = zip(*pairs, strict=True)
    return np.array(boxes, float), np.array(scores, np.float32)


def test_a_second_object_comes_before_the_parts_of_a_background_thing():
    guesses = ranked((DOG, 0.75), (BED, 0.1), (BLANKET, 0.08), (PILLOW, 0.06), (OTHER_DOG, 0.04))
    boxes, scores = zip(*distinct_objects(*guesses, 9), strict=True)
    assert boxes == (DOG, BED, OTHER_DOG, BLANKET, PILLOW)
    assert scores == pytest.approx([0.75, 0.1, 0.04, 0.008, 0.0006])


def test_a_box_around_two_objects_is_not_a_third():
    guesses = ranked((DOG, 0.45), ((0, 0, 240, 40), 0.3), (OTHER_DOG, 0.05))
    assert [x.box for x in choose_objects(*guesses, False, find_all=True)] == [DOG, OTHER_DOG]


def test_a_child_in_front_of_an_adult_is_its_own_object():
    rivals = ranked((ADULT, 0.55), (CHILD, 0.4), (OTHER_DOG, 0.01))
    assert [x.box for x in distinct_objects(*rivals, 2)] == [ADULT, CHILD]
    assert [x.box for x in choose_objects(*rivals, False, find_all=True)] == [ADULT, CHILD]
    both = ranked((ADULT, 0.875), (CHILD, 0.75))
    assert choose_objects(*both, True) == [(ADULT, 0.875), (CHILD, 0.75)]


def test_two_likely_crops_of_one_object_are_not_two_objects():
    waist_up = 0, 0, 100, 140
    assert choose_objects(*ranked((ADULT, 0.75), (waist_up, 0.6)), True) == [(ADULT, 0.75)]


def test_repeats_and_empty_places_are_left_out():
    guesses = ranked((DOG, 0.5), ((1, 1, 41, 41), 0.5), (PILLOW, -1))
    assert distinct_objects(*guesses, 3) == [(DOG, 0.5)]
    assert choose_objects(*ranked((DOG, -1)), False, find_all=True) == []


@pytest.mark.parametrize(
    ("scores", "count"),
    [((0.3, 0.1), 0), ((0.4, 0.35), 1), ((0.9, 0.3), 1), ((0.95, 0.45, 0.3), 2), ((0.6, 0.55), 2)],
)
def test_a_set_has_as_many_objects_as_its_scores_add_up_to(scores, count):
    boxes = DOG, OTHER_DOG, BED
    chosen = choose_objects(*ranked(*zip(boxes, scores, strict=False)), True)
    assert tuple(x.box for x in chosen) == boxes[:count]
