"""Configs, the training run, and stored models."""
