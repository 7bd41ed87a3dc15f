"""Models and their parts. Importing this package registers them with MMDetection.

Shapes: B photos, Q expressions, T tokens, N annotated objects, K candidates, C channels.
Boxes are x1, y1, x2, y2 in canvas pixels unless a docstring says otherwise.
"""

import mmref.compat  # noqa: F401
from mmref.models.backbones.hourglass import HourglassTrunk
from mmref.models.backbones.small import SmallTrunk
from mmref.models.backbones.timm_trunk import TimmTrunk
from mmref.models.base import Grounder
from mmref.models.heads.correlation import CorrelationHead
from mmref.models.mutatt.head import MutAttRoIHead
from mmref.models.mutatt.model import MutAtt
from mmref.models.necks.dla import DLANeck
from mmref.models.random_size import RandomInputSize
from mmref.models.rccf import RCCF
from mmref.models.text.bilstm import BiLSTMEncoder
from mmref.models.text.transformer import TransformerEncoder

__all__ = [
    "RCCF",
    "BiLSTMEncoder",
    "CorrelationHead",
    "DLANeck",
    "Grounder",
    "HourglassTrunk",
    "MutAtt",
    "MutAttRoIHead",
    "RandomInputSize",
    "SmallTrunk",
    "TimmTrunk",
    "TransformerEncoder",
]
