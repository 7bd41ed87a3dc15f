"""Folding batch normalisation into the convolution before it, for inference."""

from itertools import pairwise
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import fuse_conv_bn_weights

from mmref.models.layers.deform import DeformConv3x3

Model = TypeVar("Model", bound=nn.Module)

# Classes known to apply each normalisation directly to the convolution declared just before it.
# Elsewhere, the order of declaration says nothing about the order of use.
_IN_ORDER = {
    "torch.nn.modules.container": {"Sequential"},
    "timm.models.dla": {"DlaBasic", "DlaBottleneck", "DlaRoot"},
    "timm.models.resnet": {"BasicBlock", "Bottleneck"},
    "mmdet.models.backbones.resnet": {"BasicBlock", "Bottleneck", "ResNet"},
    "mmcv.cnn.bricks.conv_module": {"ConvModule"},
}


def fold_batch_norms(model: Model) -> Model:
    """Change `model` in place. It gives the same results sooner, and can no longer be trained."""
    for module in list(model.modules()):
        kind = type(module)
        if kind.__name__ not in _IN_ORDER.get(kind.__module__, ()):
            continue
        if getattr(module, "order", ("conv", "norm"))[:2] != ("conv", "norm"):
            continue
        children: list[Any] = list(module.named_children())
        for (_, conv), (name, norm) in pairwise(children):
            # A subclass may standardise its weights, which would undo the folding.
            if type(conv) in (nn.Conv2d, DeformConv3x3) and type(norm) is nn.BatchNorm2d:
                assert norm.running_mean is not None and norm.running_var is not None
                statistics = (norm.running_mean, norm.running_var, norm.eps)
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight, conv.bias, *statistics, norm.weight, norm.bias
                )
                setattr(module, name, nn.Identity())
    return model
