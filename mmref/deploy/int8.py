"""A linear layer's weights in int8, with numpy alone."""

import numpy as np

WEIGHT_PREFIX = "model."
_LARGEST = 127
_ROWS_AT_ONCE = 64  # So many stay in the processor's cache through all the passes.


def int8_weights(name: str, weight: np.ndarray, smoothing: np.ndarray) -> dict[str, np.ndarray]:
    """What a graph holds in place of `weight` (N, K): int8 (K, N), and each output's scale (N,).

    Without VNNI, x86 sums the products of two neighbouring weights in 16 bits. Bounding each such
    pair keeps that from saturating, and costs half a bit where seven-bit weights cost a whole one.

    Args:
        smoothing: (K,), by which the layer's input was divided.
    """
    levels, scales = np.empty(weight.shape[::-1], np.int8), np.empty(len(weight), np.float32)
    for start in range(0, len(weight), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        block = weight[rows] * smoothing
        pairs = block[:, :-1:2] + block[:, 1::2]
        largest = np.maximum(np.abs(block).max(1), np.abs(pairs).max(1))
        scales[rows] = np.maximum(largest / _LARGEST, np.finfo(np.float32).tiny)
        block /= scales[rows, None]
        levels[:, rows] = np.rint(block, out=block).astype(np.int8).T
    return {f"{name}.int8": levels, f"{name}.scale": scales}
