"""Deformable convolutions in int8 on OpenVINO, whose own are fp32 and most of RCCF's time.

A Numba kernel samples each pixel's nine taps into a column, and a 1x1 convolution mixes them.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numba
import numpy as np
from numba import float32, uint64

from mmref.deploy.int8 import int8_weights
from mmref.deploy.runtimes import import_openvino

openvino = import_openvino()
ops = openvino.opset13

_TAPS = 9
_LEVELS_A_THREAD = 2**22  # Fewer take no longer than starting one.
_CHANNELS_LAST, _CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
_PLAIN = {"strides": [1, 1], "pads_begin": [1, 1], "dilations": [1, 1], "group": 1}


@numba.njit(nogil=True, fastmath={"contract"})
def sample_columns(
    levels: np.ndarray,
    zero: int,
    offsets: np.ndarray,
    masks: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Fill `rows` of `columns` (H, W, 9 * C) from `levels` (H, W, C), in which `zero` is zero.

    Args:
        offsets: (H, W, 18), a (y, x) pair for each tap.
        masks: (H, W, 9), from 0 to 1.
    """
    height, width, channels = levels.shape
    source, target, taps = levels.reshape(-1), columns.reshape(-1), width * _TAPS
    # Signed indices and doubles would keep the loops from being vectorised.
    across, down = uint64(channels), uint64(width * channels)
    last = uint64((height - 1) * width - 2)
    nil, one = float32(0), float32(1)
    ys, xs = np.empty(taps, float32), np.empty(taps, float32)
    for tap in range(taps):
        ys[tap], xs[tap] = tap % _TAPS // 3 - 1, tap // _TAPS + tap % 3 - 1
    cells, shares = np.empty(taps, np.uint32), np.empty((4, taps), float32)
    for row in rows:
        moves, weights = offsets[row].reshape(-1), masks[row].reshape(-1)
        for tap in range(taps):
            y, x = moves[2 * tap] + ys[tap] + float32(row), moves[2 * tap + 1] + xs[tap]
            # Past the border, the nearest four cells have shares that fade to zero.
            top = min(max(np.floor(y), nil), float32(height - 2))
            left = min(max(np.floor(x), nil), float32(width - 2))
            upper = max(one - abs(y - top), nil) * weights[tap]
            lower = max(one - abs(y - top - one), nil) * weights[tap]
            leftward, rightward = max(one - abs(x - left), nil), max(one - abs(x - left - one), nil)
            shares[0, tap], shares[1, tap] = upper * leftward, upper * rightward
            shares[2, tap], shares[3, tap] = lower * leftward, lower * rightward
            cells[tap] = np.int32(top) * width + np.int32(left)
        for tap in range(taps):
            a, b, c, d = shares[0, tap], shares[1, tap], shares[2, tap], shares[3, tap]
            rest = float32(zero) * (one - a - b - c - d) + float32(0.5)
            first = min(uint64(cells[tap]), last) * across  # Even for a NaN, this is in the map.
            at = uint64(row * taps + tap) * across
            for channel in range(across):
                cell = first + channel
                above = rest + source[cell] * a + source[cell + across] * b
                target[at + channel] = np.int32(
                    above + source[cell + down] * c + source[cell + down + across] * d
                )


class SampleColumns(openvino.Op):  # type: ignore[name-defined]
    """`sample_columns` as a node, on a batch of one."""

    def __init__(self, inputs: list, threads: int) -> None:
        super().__init__(self, inputs)
        self.threads = threads

    def validate_and_infer_types(self) -> None:
        *sides, channels = self.get_input_shape(0)
        self.set_output_type(0, openvino.Type.u8, openvino.PartialShape([*sides, _TAPS * channels]))

    def clone_with_new_inputs(self, inputs: list) -> "SampleColumns":
        return SampleColumns(inputs, self.threads)

    def visit_attributes(self, visitor: Any) -> bool:
        return True

    def has_evaluate(self) -> bool:
        return True

    def evaluate(self, outputs: list, inputs: list) -> bool:
        levels, zero, offsets, masks = (tensor.data for tensor in inputs)
        columns = outputs[0].data[0]
        fill = partial(sample_columns, levels[0], zero.item(), offsets[0], masks[0], columns)
        threads = min(self.threads, 1 + columns.size // _LEVELS_A_THREAD)
        own, *others = np.array_split(np.arange(len(columns)), threads)
        # Numba's own threads end the process if it has forked, or calls from two threads.
        with ThreadPoolExecutor(threads) as pool:
            filled = pool.map(fill, others)
            fill(own)
            list(filled)
        return True


def quantise_deformable(model: Any, threads: int) -> None:
    """Replace each deformable convolution of `model` whose input is in int8 already."""
    for node in model.get_ordered_ops():
        if node.get_type_name() == "DeformableConvolution" and (parts := _quantised_input(node)):
            node.output(0).replace(_in_int8(node, *parts, threads).output(0))
    model.validate_nodes_and_infer_types()


def _quantised_input(node: Any) -> tuple[Any, Any, Any] | None:
    """Its levels, their zero and their step, if it is the plain 3x3 layer that the kernel is."""
    maps, *others = inputs = node.input_values()
    if len(inputs) != 4 or any(x.partial_shape.is_dynamic for x in (*inputs, node.output(0))):
        return None
    batch, _, *sides = maps.shape
    shapes = [list(others[0].shape), list(others[1].shape)[2:], list(others[2].shape)]
    is_plain = (
        (batch, shapes) == (1, [[1, 2 * _TAPS, *sides], [3, 3], [1, _TAPS, *sides]])
        and min(sides) > 1
        and _PLAIN.items() <= node.get_attributes().items()
        and others[1].node.get_type_name() == "Constant"
    )
    if not is_plain or maps.node.get_type_name() != "Multiply":
        return None
    centred, step = maps.node.input_values()
    if centred.node.get_type_name() != "Subtract":
        return None
    levels, zero = (x.node.input_value(0) for x in centred.node.input_values())
    fits = levels.element_type == openvino.Type.u8 and list(step.shape) == list(zero.shape) == []
    return (levels, zero, step) if fits else None


def _in_int8(node: Any, levels: Any, zero: Any, step: Any, threads: int) -> Any:
    _, offsets, weight, masks = node.input_values()
    maps, offsets, masks = (
        ops.transpose(x, _CHANNELS_LAST).output(0) for x in (levels, offsets, masks)
    )
    columns = ops.transpose(SampleColumns([maps, zero, offsets, masks], threads), _CHANNELS_FIRST)
    # This changes no level, but OpenVINO convolves in int8 only what comes from such a node.
    ends = np.array([0, 255], np.float32)
    ranges = map(ops.constant, (*ends, *((ends - zero.node.data) * step.node.data)))
    columns = ops.fake_quantize(ops.convert(columns, "f32"), *ranges, 256)
    mixer = weight.node.data.transpose(_CHANNELS_LAST).reshape(weight.shape[0], -1)
    mixer, scales = int8_weights("", mixer, np.ones(1, np.float32)).values()
    mixer = ops.convert(ops.constant(mixer.T.copy()[..., None, None]), "f32")
    mixer = ops.multiply(mixer, scales.reshape(-1, 1, 1, 1))
    return ops.convolution(columns, mixer, [1, 1], [0, 0], [0, 0], [1, 1])
