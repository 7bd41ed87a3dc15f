"""Following the objects that texts meant through a video. It needs OpenCV and SciPy, not torch."""
