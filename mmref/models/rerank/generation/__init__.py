"""Training expressions that code writes for a photo, from its boxes and from OWL-ViT's answers."""
