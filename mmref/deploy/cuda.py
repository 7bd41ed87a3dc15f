"""On a GPU, one photo costs more in kernel launches than in arithmetic; a graph removes those."""

import threading
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_MOST_SHAPES = 64  # Inputs of any further shape run without a graph, so that memory is bounded.
_CALLS_BEFORE_RECORDING = 2  # A one-off prediction never waits for a recording.
_ONE_AT_A_TIME = threading.RLock()


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class Replayed:
    """A function of tensors, recorded as a CUDA graph for each shape of input that recurs.

    A function that waits for the GPU to tell it something cannot be recorded, and is just called.
    """

    def __init__(self, step: Callable[..., Any], device: torch.device) -> None:
        self.step, self.device = step, device
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()  # Replays take turns, so they can share memory.
        self.calls: dict[Hashable, int] = {}
        self.recordings: dict[Hashable, _Recording | None] = {}

    def __call__(self, *inputs: Any) -> Any:
        leaves = tree_leaves(inputs)
        shapes = tuple(x.shape if isinstance(x, Tensor) else x for x in leaves)
        with _ONE_AT_A_TIME, torch.cuda.device(self.device):
            if shapes in self.calls or len(self.calls) < _MOST_SHAPES:
                self.calls[shapes] = self.calls.get(shapes, 0) + 1
                if self.calls[shapes] == _CALLS_BEFORE_RECORDING:
                    self.recordings[shapes] = self._record(inputs)
            if (recording := self.recordings.get(shapes)) is None:
                return self.step(*inputs)
            torch._foreach_copy_(recording.inputs, [x for x in leaves if isinstance(x, Tensor)])
            recording.graph.replay()
            # The next replay overwrites the graph's own outputs, and callers keep what they get.
            return tree_map_only(Tensor, Tensor.clone, recording.outputs)

    def _record(self, inputs: tuple) -> _Recording | None:
        inputs = tree_map_only(Tensor, Tensor.clone, inputs)
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):  # This is also the warm-up that recording needs.
            waits = _waits_for_the_gpu(lambda: self.step(*inputs))
        torch.cuda.synchronize()
        if waits:
            return None
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self.stream):  # `torch.cuda.graph` would empty the cache each time.
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                outputs = self.step(*inputs)
            finally:
                graph.capture_end()
        return _Recording(graph, [x for x in tree_leaves(inputs) if isinstance(x, Tensor)], outputs)


def _waits_for_the_gpu(job: Callable[[], object]) -> bool:
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            job()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any("called a synchronizing" in str(warning.message) for warning in caught)
