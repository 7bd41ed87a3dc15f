import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import numpy_helper, parser
from torchvision.ops import deform_conv2d

from mmref.deploy.int8 import int8_weights
from mmref.deploy.int8_products import quantise_products
from mmref.deploy.runtimes import OnnxRuntimeGraph, OpenVinoGraph


def save_graph(path, text, **weights):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in weights.items())
    onnx.save(model, path)
    return path


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def error(ours, truth):
    return np.linalg.norm(ours - truth, axis=-1) / np.linalg.norm(truth, axis=-1)


def test_weights_stay_close_and_no_pair_saturates_sixteen_bits():
    weight, smoothing = normal(0, 150, 99), np.exp(normal(1, 99) / 4)
    weight[0], weight[1] = 0, 1
    levels, scales = int8_weights("w", weight, smoothing).values()
    assert not levels[:, 0].any()
    assert error((levels * scales).T[1:], (weight * smoothing)[1:]).max() < 0.02
    assert 255 * abs(levels[:-1:2].astype(int) + levels[1::2]).max() < 2**15


def test_linear_layers_survive_outlying_channels_and_rows(tmp_path):
    text = """g (float[1, N, 384] x) => (float[1, N, 384] y, float[1, N, 384] z) {
        normed = LayerNormalization(x, gain, shift)
        at = Transpose(a)
        y = MatMul(normed, at)
        positive = Relu(x)
        bt = Transpose(b)
        z = MatMul(positive, bt)
    }"""
    a, b, gain, shift = normal(0, 384, 384), normal(1, 384, 384), 1 + normal(2, 384), normal(3, 384)
    gain[7], a[:, 7] = 200, a[:, 7] / 200
    path = save_graph(tmp_path / "g.onnx", text, a=a, b=b, gain=gain, shift=shift)
    example, x = normal(4, 1, 50, 384), normal(5, 1, 30, 384)
    example[0, 0] *= 20
    x[0, 9] *= 100
    assert quantise_products(path, {"a", "b"}, [{"x": example}]).keys() == {"a", "b"}
    onnx.checker.check_model(path)
    assert path.stat().st_size < (a.nbytes + b.nbytes) / 3
    found = OnnxRuntimeGraph(path, "cpu")({"x": x})
    normed = F.layer_norm(torch.from_numpy(x), [384]).numpy() * gain + shift
    assert error(found["y"], normed @ a.T).max() < 0.04
    assert error(found["z"], x.clip(0) @ b.T).max() < 0.03


@pytest.mark.parametrize(("dilation", "threads"), [(1, 1), (1, 3), (2, 1)])
def test_deformable_layers_in_int8_follow_the_formula(dilation, threads, tmp_path, monkeypatch):
    monkeypatch.setattr("mmref.deploy.int8_deform._LEVELS_A_THREAD", 1)
    text = f"""g (float[1, 20, 7, 10] x, float[1, 18, 7, 10] offsets, float[1, 9, 7, 10] masks)
        => (float[1, 12, 7, 10] y) {{
        levels = QuantizeLinear(x, step, zero)
        maps = DequantizeLinear(levels, step, zero)
        y = DeformConv<pads={[dilation] * 4}, dilations={[dilation] * 2}>
            (maps, w, offsets, b, masks)
    }}"""
    weights = {"w": normal(0, 12, 20, 3, 3), "b": normal(1, 12)}
    ranges = {"step": np.array(0.03, np.float32), "zero": np.array(100, np.uint8)}
    graph = OpenVinoGraph(save_graph(tmp_path / "g.onnx", text, **weights, **ranges), threads)
    x, offsets = normal(2, 1, 20, 7, 10).clip(-3, 3), 2 * normal(3, 1, 18, 7, 10)
    offsets[0, :2, 0, :2] = 1e9, -1e9
    masks = 1 / (1 + np.exp(normal(4, 1, 9, 7, 10)))
    found = graph({"x": x, "offsets": offsets, "masks": masks})["y"]
    *inputs, mask = map(torch.from_numpy, (x, offsets, *weights.values(), masks))
    truth = deform_conv2d(*inputs, padding=dilation, dilation=dilation, mask=mask).numpy()
    assert error(found.ravel(), truth.ravel()) < 0.04
    runs = [node.friendly_name for node in graph.compiled.get_runtime_model().get_ops()]
    assert any("SampleColumns" in name for name in runs) == (dilation == 1)
