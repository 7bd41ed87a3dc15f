"""Layers that replace a trained model's own, for inference alone."""
