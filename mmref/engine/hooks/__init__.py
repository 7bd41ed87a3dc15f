"""Importing this package registers the hooks."""

from mmref.engine.hooks.checkpoint import SafeCheckpointHook
from mmref.engine.hooks.finite_loss import FiniteLossHook
from mmref.engine.hooks.progress import ProgressBarHook
from mmref.engine.hooks.validation import ValidationHook
from mmref.engine.hooks.wise_ft import BlendHook

__all__ = ["BlendHook", "FiniteLossHook", "ProgressBarHook", "SafeCheckpointHook", "ValidationHook"]
