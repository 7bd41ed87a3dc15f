import math

import pytest
import torch
from mmdet.models.utils import gaussian_radius, gen_gaussian_target

from mmref.apis.reference import DenseHead
from mmref.models import CorrelationHead
from mmref.models.dense_heads.centre_targets import focal_loss, gaussian_maps

HEIGHT, WIDTH = 5, 6


def head_and_inputs(kind=CorrelationHead, window=(0, 0, 24, 20), **options):
    torch.manual_seed(0)
    head = kind(channels=4, levels=3, stride=4, text_channels=8, hidden_channels=7, **options)
    levels = list(torch.randn(3, 1, 4, HEIGHT, WIDTH))
    (photo,) = head.encode_photos(levels, torch.tensor([window], dtype=torch.float32))
    return head, photo, {"kernels": torch.randn(2, *head.kernel_shape)}


def make_constant(regressor, values):
    regressor[2].weight.data.zero_()
    regressor[2].bias.data = torch.tensor(values)


@pytest.mark.parametrize(
    ("options", "fuse"),
    [
        ({}, lambda maps: sum(maps) / 3),
        ({"fusion": "maximum"}, max),
        ({"fusion": "concatenation"}, lambda maps: maps[0] - 2 * maps[1] + 3 * maps[2]),
        ({"kernel_size": 3}, lambda maps: sum(maps) / 3),
        ({"shared_kernel": True}, lambda maps: sum(maps) / 3),
    ],
)
@torch.no_grad()
def test_scores_are_the_plain_correlations(options, fuse):
    head, photo, texts = head_and_inputs(**options)
    if hasattr(head, "level_weights"):
        head.level_weights[:, 0] = torch.tensor([1, -2, 3])
    reach = options.get("kernel_size", 1) // 2

    def correlation(kernels, level, y, x):
        kernel = kernels[0 if options.get("shared_kernel") else level]
        return sum(
            float(kernel[dy + reach, dx + reach] @ photo[f"level{level}"][y + dy, x + dx])
            for dy in range(-reach, reach + 1)
            for dx in range(-reach, reach + 1)
            if 0 <= y + dy < HEIGHT and 0 <= x + dx < WIDTH
        )

    expected = [
        [
            fuse([correlation(kernels, level, y, x) for level in range(3)]) - 2.19
            for y in range(HEIGHT)
            for x in range(WIDTH)
        ]
        for kernels in texts["kernels"]
    ]
    torch.testing.assert_close(head.score(photo, texts), torch.tensor(expected))


@pytest.mark.parametrize("language_guided", [False, True])
def test_size_and_offset_at_cells_are_the_dense_maps(language_guided):
    picks = torch.arange(HEIGHT * WIDTH).expand(2, -1)
    results = []
    for kind in (CorrelationHead, DenseHead):
        head, photo, texts = head_and_inputs(kind, language_guided=language_guided)
        results.append(head.regress([photo], [texts], [picks]))
    torch.testing.assert_close(*results)


def test_decoding_by_hand():
    head, photo, texts = head_and_inputs()
    make_constant(head.size, [3.0, 2.0])
    make_constant(head.offset, [0.25, 0.5])
    # Cell 15 is x = 3, y = 2, so the centre is (3.25, 2.5) cells, or (13, 10) pixels.
    assert head.boxes(photo, texts, torch.tensor([[15]])).tolist() == [[[7, 6, 19, 14]]]


def test_losses_by_hand():
    head, photo, texts = head_and_inputs()
    make_constant(head.size, [3.0, 2.0])
    make_constant(head.offset, [0.25, 0.5])
    head.bias.data.zero_()
    # Two by one cells, centred on (2.5, 1.75): so small that the target is a single cell.
    truth = torch.tensor([[6.0, 5, 14, 9]])
    losses = head.loss([photo], [{"kernels": texts["kernels"][:1] * 0}], [truth])
    assert losses["loss_centre"].item() == pytest.approx(30 * 0.25 * math.log(2))
    assert losses["loss_size"].item() == pytest.approx(0.1 * (1 + 1) / 2)
    assert losses["loss_offset"].item() == pytest.approx((0.25 + 0.25) / 2)


def test_focal_loss_by_hand():
    logits, targets = torch.tensor([0.8, 0.4, 0.1]).logit(), torch.tensor([1, 0.5, 0])
    expected = -(0.2**2 * math.log(0.8) + 0.5**4 * 0.4**2 * math.log(0.6) + 0.1**2 * math.log(0.9))
    assert focal_loss(logits, targets).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_focal_loss_survives_extreme_logits_in_half_precision(dtype):
    logits = torch.tensor([-20, 20, 20, -20], dtype=dtype, requires_grad=True)
    loss = focal_loss(logits, torch.tensor([1.0, 0, 1, 0]))
    loss.backward()
    assert loss.item() == pytest.approx(40)
    assert logits.grad.tolist() == pytest.approx([-1, 1, 0, 0], abs=1e-3)


def test_targets_are_mmdetections():
    torch.manual_seed(0)
    cells, sizes = torch.randint(20, (30, 2)), 40 * torch.rand(30, 2)
    expected = [
        gen_gaussian_target(torch.zeros(20, 24), cell, int(gaussian_radius(size, 0.3)))
        for cell, size in zip(cells.tolist(), sizes.tolist(), strict=True)
    ]
    maps = gaussian_maps(cells, sizes, 20, 24, 0.3)
    torch.testing.assert_close(maps, torch.stack(expected).flatten(1))


def test_only_peaks_inside_the_photo_are_answers():
    head, photo, _ = head_and_inputs(window=(0, 6, 24, 14))  # Rows 1 to 3.
    scores = -torch.arange(30.0).view(HEIGHT, WIDTH)
    scores[0, 0], scores[2, 4], scores[2, 5] = 9, 3, 2
    peaks = head.peaks(photo, scores.view(1, -1)).view(HEIGHT, WIDTH)
    assert peaks.isfinite().nonzero().tolist() == [[1, 0], [2, 4]]
    assert peaks[peaks.isfinite()].tolist() == [-6, 3]


def test_centernets_radius_is_larger_than_mmdetections():
    cells, sizes = torch.tensor([[20, 20]]), torch.tensor([[80.0, 40.0]])
    sides = [(gaussian_maps(cells, sizes, 41, 41, x) > 0).sum().sqrt() for x in (None, 0.3)]
    assert [(side - 1) / 2 for side in sides] == [14, 11]
