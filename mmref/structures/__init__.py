"""Records, answers and geometry. Nothing here imports torch."""
