"""Batches that are the same whichever workers make them."""
