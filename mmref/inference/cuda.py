"""On a GPU, one photo costs more in kernel launches than in arithmetic; a graph removes those."""

import threading
import time
from collections.abc import Callable

import torch
from torch import Tensor

from mmref.models.base import Features, Grounder
from mmref.models.layers.deform import DeformConv3x3, deform_conv3x3, torchvision_deform_conv3x3

_WARM_UP_CALLS, _TIMED_CALLS = 3, 5


class CapturedEncoder:
    """`encode_photos` for one canvas of a fixed size, recorded as a CUDA graph and replayed."""

    def __init__(self, model: Grounder, canvas: Tensor, window: Tensor) -> None:
        self.canvas, self.window, self.lock = canvas.clone(), window.clone(), threading.Lock()

        def encode() -> Features:
            return model.encode_photos([self.canvas], self.window)[0]

        with torch.cuda.device(canvas.device):
            side_stream = torch.cuda.Stream()  # Capture needs a warm-up away from the default one.
            side_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side_stream):
                _choose_deformable_kernel(model, encode)
            torch.cuda.current_stream().wait_stream(side_stream)
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(
                self.graph, stream=side_stream, capture_error_mode="thread_local"
            ):
                self.features = encode()

    def __call__(self, canvas: Tensor, window: Tensor) -> Features:
        with self.lock, torch.cuda.device(canvas.device):
            self.canvas.copy_(canvas)
            self.window.copy_(window)
            self.graph.replay()
            # The next replay overwrites the graph's own outputs, and callers keep encoded photos.
            return {name: value.clone() for name, value in self.features.items()}


def _choose_deformable_kernel(model: Grounder, encode: Callable[[], Features]) -> None:
    """Leave `model` with whichever is faster on this GPU; the two give the same results."""
    layers = [module for module in model.modules() if isinstance(module, DeformConv3x3)]

    def use_and_time(kernel: Callable[..., Tensor]) -> float:
        for layer in layers:
            layer.kernel = kernel
        for calls in (_WARM_UP_CALLS, _TIMED_CALLS):
            started = time.perf_counter()
            for _ in range(calls):
                encode()
            torch.cuda.synchronize()
        return time.perf_counter() - started

    kernels: list[Callable[..., Tensor]] = [deform_conv3x3, torchvision_deform_conv3x3]
    use_and_time(min(kernels, key=use_and_time))
