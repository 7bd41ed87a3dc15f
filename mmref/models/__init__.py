"""Models and their parts. Importing this package registers them with MMDetection.

Shapes: B photos, Q expressions, T tokens, N annotated objects, K candidates, C channels.
Boxes are x1, y1, x2, y2 in canvas pixels unless a docstring says otherwise.
"""

import mmref.compat
import mmref.models.baselines
import mmref.models.masks  # noqa: F401
from mmref.models.backbones.hourglass import HourglassTrunk
from mmref.models.backbones.probing import build_backbone
from mmref.models.backbones.small import SmallTrunk
from mmref.models.backbones.timm_trunk import FrozenTimmTrunk, TimmTrunk
from mmref.models.base import Features, Grounder
from mmref.models.boxes import overlaps, target_boxes, target_rows
from mmref.models.data_preprocessor import RandomInputSize
from mmref.models.dense_heads.correlation import CorrelationHead
from mmref.models.grounders.mutatt import MutAtt
from mmref.models.grounders.rccf import RCCF
from mmref.models.grounders.regression import RegressionGrounder
from mmref.models.grounders.reranker import Reranker
from mmref.models.grounders.two_stage import TwoStageGrounder
from mmref.models.layers.tower import Tower
from mmref.models.necks.dla import DLANeck
from mmref.models.rerank.correlation_stage import CorrelationStage
from mmref.models.rerank.detector_stage import DetectorStage
from mmref.models.rerank.evidence import EvidenceSource
from mmref.models.rerank.generation.generator import ExpressionGenerator
from mmref.models.rerank.head import RerankHead
from mmref.models.rerank.owl_cells import OwlCellStage
from mmref.models.rerank.owl_stage import OwlStage
from mmref.models.rerank.owl_text import OwlTextEncoder
from mmref.models.rerank.stage import Stage
from mmref.models.roi_heads.mutatt_head import MutAttRoIHead
from mmref.models.text.base import EncodedText, TextEncoder
from mmref.models.text.bilstm import BiLSTMEncoder
from mmref.models.text.transformer import TransformerEncoder
from mmref.models.text.words import WordEncoder
from mmref.structures.geometry import Frame
from mmref.structures.photo_steps import PhotoStep
from mmref.utils.words import Vocabulary

__all__ = [
    "RCCF",
    "BiLSTMEncoder",
    "CorrelationHead",
    "CorrelationStage",
    "DLANeck",
    "DetectorStage",
    "EncodedText",
    "EvidenceSource",
    "ExpressionGenerator",
    "Features",
    "Frame",
    "FrozenTimmTrunk",
    "Grounder",
    "HourglassTrunk",
    "MutAtt",
    "MutAttRoIHead",
    "OwlCellStage",
    "OwlStage",
    "OwlTextEncoder",
    "PhotoStep",
    "RandomInputSize",
    "RegressionGrounder",
    "RerankHead",
    "Reranker",
    "SmallTrunk",
    "Stage",
    "TextEncoder",
    "TimmTrunk",
    "Tower",
    "TransformerEncoder",
    "TwoStageGrounder",
    "Vocabulary",
    "WordEncoder",
    "build_backbone",
    "overlaps",
    "target_boxes",
    "target_rows",
]
