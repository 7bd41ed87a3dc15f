"""Photos, geometry, words and stored formats. Nothing here imports torch."""
