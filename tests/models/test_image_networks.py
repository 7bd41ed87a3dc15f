import copy

import pytest
import torch
from torch import nn

from mmref import MMRefError
from mmref.apis.reference import random_model
from mmref.config.loading import load_config
from mmref.deploy.layers.folding import fold_batch_norms
from mmref.deploy.layers.packed import (
    pack_convolutions,
    pack_linear_layers,
    pack_transformer_blocks,
)
from mmref.deploy.layers.winograd import WinogradConv
from mmref.models import TimmTrunk, build_backbone
from mmref.models.layers.deform import DeformConv3x3
from mmref.models.necks.dla import Merge
from mmref.structures.geometry import Frame


def paper_config(size):
    config = load_config("rccf_dla34_refcoco").model
    config.frame.size = size
    return config


def test_the_paper_config_is_centernets_network():
    model = random_model(paper_config(64))
    parts = (model.backbone, model.neck, model.head.size, model.head.offset)
    count = sum(weight.numel() for part in parts for weight in part.parameters())
    assert count == pytest.approx(19.5e6, rel=0.01)
    assert sum(isinstance(module, DeformConv3x3) for module in model.modules()) == 16
    levels = model.neck(model.backbone(torch.zeros(1, 3, 64, 64)))
    assert [level.shape for level in levels] == [(1, 64, 16, 16)] * 3


@torch.no_grad()
def test_the_fast_network_is_the_plain_one():
    plain, fast = (random_model(paper_config(128), plain) for plain in (True, False))
    inputs = [torch.randint(256, (128, 128, 3), dtype=torch.uint8)], torch.zeros(1, 4)
    (expected,), (photo,) = (x.encode_photos(*inputs) for x in (plain, fold_batch_norms(fast)))
    assert not any(isinstance(module, nn.BatchNorm2d) for module in fast.modules())
    assert photo["level0"].std() > 0.1
    torch.testing.assert_close(photo, {key: expected[key] for key in photo}, atol=0.02, rtol=0)


@pytest.mark.parametrize("factor", [2, 4])
def test_enlarging_starts_as_bilinear(factor):
    maps, edge = torch.randn(1, 3, 5, 5), slice(factor, -factor)
    expected = nn.functional.interpolate(maps, scale_factor=factor, mode="bilinear")
    enlarged = Merge(3, 3, factor, deformable=False).up(maps)
    torch.testing.assert_close(enlarged[..., edge, edge], expected[..., edge, edge])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet10t", {}),
        ("mobilenetv3_small_050", {}),
        ("convnext_atto", {}),
        ("swin_tiny_patch4_window7_224", {"depths": (1, 1, 1, 1)}),
        ("vit_tiny_patch16_224", {"depth": 3}),
    ],
)
def test_any_timm_trunk_feeds_the_neck_and_folds(name, options):
    trunk, neck, _ = build_backbone(
        {"type": "TimmTrunk", "name": name, "options": options},
        {"type": "DLANeck", "widths": [8] * 4, "deformable": False},
        Frame(64),
    )
    pixels = torch.randn(2, 3, 64, 64)
    levels = neck(trunk(pixels))
    assert [level.shape for level in levels] == [(2, 8, 16, 16)] * 3
    levels[0].square().sum().backward()
    assert [key for key, weight in trunk.named_parameters() if weight.grad is None] == []
    folded = fold_batch_norms(copy.deepcopy(trunk.eval()))
    torch.testing.assert_close(folded(pixels), trunk(pixels), atol=1e-4, rtol=1e-4)


def test_timm_weights_come_from_a_file_or_the_error_names_the_mend(tmp_path):
    import timm

    source, path = timm.create_model("resnet10t"), tmp_path / "weights.pth"
    trunk = TimmTrunk("resnet10t", str(path))
    with pytest.raises(MMRefError, match="--from-scratch"):
        trunk.init_weights()
    torch.save(source.state_dict(), path)
    trunk.init_weights()
    assert torch.equal(trunk.network.layer4[0].conv1.weight, source.layer4[0].conv1.weight)


@pytest.mark.parametrize("shape", [(1, 16, 16), (1, 19, 22), (70, 7, 7), (1, 3, 3)])
@pytest.mark.parametrize("bias", [True, False])
@torch.no_grad()
def test_winograd_is_the_convolution(shape, bias):
    conv, maps = nn.Conv2d(6, 5, 3, padding=1, bias=bias), torch.randn(shape[0], 6, *shape[1:])
    torch.testing.assert_close(WinogradConv(conv)(maps), conv(maps), atol=5e-5, rtol=0)


@torch.inference_mode()
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 5, 20), (0, 4, 4), (1, 1, 1)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_packed_layers_are_the_plain_ones(shape, layout):
    torch.manual_seed(0)
    convolutions = nn.Sequential(nn.Conv2d(128, 128, 3, 2, 1), nn.Conv2d(128, 512, 3, 1, 1))
    linear = nn.Sequential(nn.Linear(512, 256, bias=False))
    maps = torch.randn(shape[0], 128, *shape[1:]).contiguous(memory_format=layout)
    expected = linear(convolutions(maps).permute(0, 2, 3, 1))
    pack_convolutions(convolutions)
    pack_linear_layers(linear)
    torch.testing.assert_close(linear(convolutions(maps).permute(0, 2, 3, 1)), expected)


@torch.no_grad()
@pytest.mark.parametrize("name", ["vit_small_patch16_224", "eva02_small_patch14_224"])
def test_packing_a_transformer_changes_no_result(name):
    torch.manual_seed(0)
    trunk = TimmTrunk(
        name, strides=[16], options={"img_size": 32, "patch_size": 16, "depth": 1}, levels=[0]
    ).eval()
    pixels = torch.randn(2, 3, 32, 32)
    expected = trunk(pixels)
    pack_transformer_blocks(trunk)
    torch.testing.assert_close(trunk(pixels), expected, atol=1e-4, rtol=1e-4)
