"""Narrow networks train, though torch's own kernel for one of their layers corrupts the heap."""

import copy

import pytest
import torch
from mmdet.registry import MODELS
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from mmref.models.layers.narrow import guard_narrow_layers
from mmref.testing import one_step_config
from tests.processes import Job


class Layouts(TorchDispatchMode):
    """Notes how each strided 1x1 convolution runs. The fault does not show on every processor."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator is torch.ops.aten.convolution.default:
            _, weight, _, stride, *_ = args
            if weight.shape[2:] == (1, 1) and max(stride) > 1:
                self.seen.add((weight.shape[1], "first" if result.is_contiguous() else "last"))
        return result


def _compare_gradients():
    torch.manual_seed(0)
    for channels in range(1, 18):
        plain = nn.Conv2d(channels, 16, 1, 2)
        guarded = copy.deepcopy(plain).to(memory_format=torch.channels_last)
        guard_narrow_layers(guarded)
        maps = torch.randn(2, channels, 64, 64)
        with Layouts() as layouts:
            loss = guarded(maps.to(memory_format=torch.channels_last)).square().mean()
        assert layouts.seen == {(channels, "first" if channels < 16 else "last")}
        loss.backward()
        plain(maps).square().mean().backward()
        torch.testing.assert_close(guarded.weight.grad, plain.weight.grad)


def test_a_guarded_layer_has_the_plain_gradient():
    Job(_compare_gradients).wait()


@pytest.mark.parametrize(
    "backbone",
    [
        {"type": "ResNet", "depth": 18, "stem_channels": 4, "base_channels": 4},
        {"type": "HourglassNet", "stage_channels": [8, 8, 16], "stage_blocks": [1] * 3},
    ],
    ids=lambda backbone: backbone["type"],
)
def test_only_the_narrow_layers_of_any_backbone_train_channels_first(backbone):
    model = MODELS.build(one_step_config("rccf_tiny_scenes").model)
    depth = {"downsample_times": 2} if "stage_blocks" in backbone else {}
    model.backbone = MODELS.build({**backbone, **depth}).to(memory_format=torch.channels_last)
    model.train()
    with Layouts() as layouts:
        model.backbone(model.normalise(torch.zeros(2, 64, 64, 3)))
    assert {layout for channels, layout in layouts.seen if channels < 16} == {"first"}
    assert "first" not in {layout for channels, layout in layouts.seen if channels >= 16}
