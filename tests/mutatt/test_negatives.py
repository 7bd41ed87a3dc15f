import random

import pytest

from mmref.models.roi_heads.negatives import Batch

from .small_inputs import sample


def batch_of(*samples):
    return Batch([packed for _, packed in samples])


@pytest.mark.parametrize("seed", range(20))
def test_a_negative_is_never_the_target_or_its_paraphrase(seed):
    rng, samples, objects, said = random.Random(seed), [], [], []
    for _ in range(rng.randint(1, 4)):
        name, count = rng.choice("ab"), rng.randint(1, 4)  # A photo can come twice.
        pairs = [(rng.choice("pqrst"), rng.randrange(count)) for _ in range(rng.randint(1, 4))]
        objects += [(name, row) for row in range(count)]
        said += [(word, (name, row)) for word, row in pairs]
        written = [(rng.choice([word, f"{word.upper()}!"]), row) for word, row in pairs]
        boxes = [[row, 0, row + 9, 9] for row in range(count)]
        samples.append(sample([row % 2 for row in range(count)], written, name, boxes))
    batch = batch_of(*samples)
    regions, texts = batch.wrong_regions(30, 0.3), batch.wrong_expressions(30, 0.3)

    for q, (word, target) in enumerate(said):
        for drawn, allowed in (
            (regions, {k for k, other in enumerate(objects) if (word, other) not in said}),
            (texts, {j for j, (other, _) in enumerate(said) if (other, target) not in said}),
        ):
            assert drawn.found[q].item() == bool(allowed)
            assert not allowed or set(drawn.rows[q].tolist()) <= allowed


def test_three_in_ten_are_of_the_same_category_and_all_from_the_photo():
    batch = batch_of(
        sample([0, 0, 1, 1], [("a", 0), ("b", 1), ("c", 2), ("d", 3)]),
        sample([0], [("e", 0)], "b.jpg"),
    )
    for rows, _ in (batch.wrong_regions(5000, 0.3), batch.wrong_expressions(5000, 0.3)):
        shares = rows[0].bincount(minlength=5) / 5000
        assert shares.tolist() == pytest.approx([0, 0.3, 0.35, 0.35, 0], abs=0.02)
        assert set(rows[4].tolist()) == {0, 1, 2, 3}  # A lone object borrows from other photos.


@pytest.mark.parametrize(("labels", "same_category"), [([0, 0], 0.0), ([0, 1], 1.0)])
def test_the_only_wrong_region_serves_whatever_the_rate(labels, same_category):
    rows, found = batch_of(sample(labels, [("a", 0)])).wrong_regions(5, same_category)
    assert found.all() and (rows == 1).all()
