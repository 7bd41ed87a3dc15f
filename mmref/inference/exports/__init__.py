"""Exports: writing a model as ONNX graphs, quantising them, and running them."""
