"""A last stage for MutAtt's sample. MMDetection's smallest has two megabytes of weights."""

from mmdet.registry import MODELS
from torch import nn


@MODELS.register_module()
class OneLayer(nn.Sequential):
    def __init__(self, channels):
        super().__init__(nn.Sequential(nn.Conv2d(channels, channels, 2, stride=2), nn.ReLU()))
