"""Annotation readers, data sets, transforms and generated scenes."""
