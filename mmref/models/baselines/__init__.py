"""Other people's detectors as they were published, to be scored with mmref's metric."""

from mmref.models.baselines.grounding_dino import GroundingDINOBaseline
from mmref.models.baselines.owlvit import LargestObjectBaseline, OwlViTBaseline

__all__ = ["GroundingDINOBaseline", "LargestObjectBaseline", "OwlViTBaseline"]
