"""Model folders, checkpoints, towers from the Hub, and the allow-list."""
