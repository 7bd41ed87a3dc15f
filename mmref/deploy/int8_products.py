"""int8 for a transformer's graph. The range of each activation is measured at every call."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mmref.deploy.int8 import int8_weights
from mmref.deploy.runtimes import Arrays, import_onnxruntime

_LARGE_WEIGHT = 2**17  # Smaller products would gain no time.
_TOLERANCE = 0.03  # Of a product's error, as a share of how much its rows differ.
_MOST_ERROR = 0.06
_SAMPLED_OUTPUTS = 64


def quantise_products(path: Path, weights: Collection[str], examples: Sequence[Arrays]) -> Arrays:
    """Rewrite the linear layers of `weights`, each in the cheapest way that suits `examples`.

    Gives the smoothing that went into each weight.
    """
    model = onnx.load(path)
    editor = _Editor(model.graph)
    groups = editor.products(weights)
    smoothings = {}
    for (source, products), rows in zip(
        groups.items(), _activations(model, list(groups), examples), strict=True
    ):
        layers = {name: editor.array(name) for name in products}
        stacked = np.concatenate(list(layers.values()))
        norm = editor.norm_for(source, products.values())
        smoothing = _smoothing(rows, stacked) if norm else np.ones(rows.shape[1], np.float32)
        sampled = stacked[:: max(1, len(stacked) // _SAMPLED_OUTPUTS)]
        by_row = _error(rows, sampled, smoothing, by_row=False) > _TOLERANCE
        if by_row and _error(rows, sampled, smoothing, by_row=True) > _MOST_ERROR:
            continue
        if norm:
            editor.divide_output(norm, smoothing)
        editor.multiply_in_int8(source, products, by_row)
        for name, layer in layers.items():
            editor.hold(int8_weights(name, layer, smoothing))
            smoothings[name] = smoothing
    editor.finish()
    onnx.save(model, path)
    return smoothings


def _activations(model: Any, names: list[str], examples: Sequence[Arrays]) -> list[np.ndarray]:
    """The rows (M, K) that each value takes over all `examples`."""
    if not names:  # To ONNX Runtime, none means all.
        return []
    outputs = model.graph.output
    outputs.extend(map(helper.make_empty_tensor_value_info, names))
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    del outputs[-len(names) :]
    inputs = [entry.name for entry in session.get_inputs()]
    runs = [session.run(names, {name: example[name] for name in inputs}) for example in examples]
    return [
        np.concatenate([x.reshape(-1, x.shape[-1]) for x in values])
        for values in zip(*runs, strict=True)
    ]


def _smoothing(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Shares each channel's outliers between input and weight: SmoothQuant (Xiao et al. 2023)."""
    inputs, weights = (np.abs(x).max(0) for x in (rows, weight))
    return np.sqrt(inputs.clip(inputs.mean() / 4) / weights.clip(weights.mean() / 4))


def _error(rows: np.ndarray, weight: np.ndarray, smoothing: np.ndarray, by_row: bool) -> float:
    exact, inputs = rows @ weight.T, rows / smoothing
    sizes = np.abs(inputs).max(1, keepdims=True) if by_row else 1
    steps = sizes * np.ptp(inputs / sizes) / 255
    levels, scales = int8_weights("", weight, smoothing).values()
    rounded = (np.rint(inputs / steps) * steps) @ (levels * scales)
    spread = np.median(np.linalg.norm(exact - np.median(exact, 0), axis=1))
    return float(np.linalg.norm(rounded - exact, axis=1).mean() / spread)


class _Editor:
    """Puts new nodes just before old ones, which keeps the graph in order."""

    def __init__(self, graph: Any) -> None:
        self.graph, self.numbers = graph, count()
        self.held = {tensor.name: tensor for tensor in graph.initializer}
        self.makers = {name: node for node in graph.node for name in node.output}
        self.before: dict[str, list] = defaultdict(list)

    def products(self, weights: Collection[str]) -> dict[str, dict[str, Any]]:
        """For each input of large linear layers, their MatMul nodes by their weights' names."""
        groups: dict[str, dict[str, Any]] = defaultdict(dict)
        for node in self.graph.node:
            turn = self.makers.get(node.input[1]) if node.op_type == "MatMul" else None
            if turn and turn.op_type == "Transpose" and (name := turn.input[0]) in weights:
                shape = self.held[name].dims
                if len(shape) == 2 and shape[0] * shape[1] >= _LARGE_WEIGHT:
                    groups[node.input[0]][name] = node
        return groups

    def array(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.held[name])

    def hold(self, arrays: Arrays) -> None:
        self.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in arrays.items())

    def norm_for(self, source: str, products: Collection[Any]) -> Any:
        """The layer norm that makes `source` for `products` alone, if there is one."""
        norm = self.makers[source]
        users = sum(source in node.input for node in self.graph.node)
        return norm if norm.op_type == "LayerNormalization" and users == len(products) else None

    def _add(self, place: Any, kind: str, *inputs: str, gives: int = 1, **attributes: Any) -> Any:
        outputs = [f"int8_{next(self.numbers)}" for _ in range(gives)]
        self.before[place.output[0]].append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs if gives > 1 else outputs[0]

    def _constant(self, array: np.ndarray) -> str:
        name = f"int8_{next(self.numbers)}"
        self.hold({name: array})
        return name

    def divide_output(self, norm: Any, divisors: np.ndarray) -> None:
        by = self._constant(divisors)
        norm.input[1:] = [self._add(norm, "Div", name, by) for name in norm.input[1:]]

    def multiply_in_int8(self, source: str, products: dict[str, Any], by_row: bool) -> None:
        """With `by_row`, each row is first brought to one size, so that none drowns the others."""
        first = next(iter(products.values()))
        if by_row:
            axis, least = self._constant(np.array([-1])), self._constant(np.array(1e-6, np.float32))
            top, bottom = (self._add(first, x, source, axis) for x in ("ReduceMax", "ReduceMin"))
            sizes = self._add(first, "Max", top, self._add(first, "Neg", bottom), least)
            source = self._add(first, "Mul", source, self._add(first, "Reciprocal", sizes))
        levels, step, zero = self._add(first, "DynamicQuantizeLinear", source, gives=3)
        for name, node in products.items():
            sums = self._add(node, "MatMulInteger", levels, f"{name}.int8", zero)
            factors = [
                self._add(node, "Cast", sums, to=onnx.TensorProto.FLOAT),
                self._add(node, "Mul", step, f"{name}.scale"),
            ]
            node.op_type = "Mul"
            node.input[:] = [self._add(node, "Mul", *factors), sizes] if by_row else factors

    def finish(self) -> None:
        """Put in the new nodes, and drop what is no longer used."""
        ordered = [x for node in self.graph.node for x in (*self.before[node.output[0]], node)]
        needed, kept = {entry.name for entry in self.graph.output}, []
        for node in reversed(ordered):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(node)
        del self.graph.node[:]
        self.graph.node.extend(reversed(kept))
        for index in reversed(range(len(self.graph.initializer))):
            if self.graph.initializer[index].name not in needed:
                del self.graph.initializer[index]
