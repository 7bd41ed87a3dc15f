"""Using a trained model: loading, answering, testing and timing."""
