"""Files, photos, videos and words. Nothing here imports torch."""
