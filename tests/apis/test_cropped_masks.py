import numpy as np
import pytest
from pycocotools import mask as coco

from mmref.structures.answers import Found
from mmref.structures.masks import CroppedMask


def check(crop, corner, size):
    truth = np.zeros(size[::-1], bool)
    truth[corner[1] :, corner[0] :][: crop.shape[0], : crop.shape[1]] = crop
    found = Found((0, 0, 1, 1), 1.0, CroppedMask.of(crop, corner, size))
    assert found.mask.dtype == bool and np.array_equal(found.mask, truth)
    expected = coco.encode(np.asfortranarray(truth, np.uint8))
    assert found.to_json()["mask"] == {**expected, "counts": expected["counts"].decode()}


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.98, 1])
def test_run_lengths_equal_pycocotools_wherever_the_crop_lies(share):
    random = np.random.default_rng(0)
    for _ in range(200):
        size = random.choice([1, 2, 7, 90], 2)
        start, end = np.sort(random.integers(-size, 2 * size + 1, (2, 2)).clip(0, size), 0)
        crop = random.random((end - start)[::-1]) < share
        check(crop, tuple(start.tolist()), tuple(size.tolist()))


def test_a_small_object_in_a_large_photo_takes_little_memory():
    crop = np.tri(80, 100, dtype=bool)
    check(crop, (3000, 2000), (4000, 3000))
    assert len(CroppedMask.of(crop, (3000, 2000), (4000, 3000)).bits) == 1000


def test_an_object_without_a_mask_has_none():
    found = Found((0, 0, 1, 1), 0.5)
    assert found.mask is found.rle is None and "mask" not in found.to_json()
