import pytest
import torch
from torchvision.ops import deform_conv2d

from mmref.models.layers import deform
from mmref.models.layers.deform import DeformConv3x3, deform_conv3x3


def random_inputs(reach, shape=(2, 5, 7, 9), dtype=torch.float64):
    torch.manual_seed(0)
    batch, channels, height, width = shape
    tensors = (
        torch.randn(shape),
        reach * torch.randn(batch, 18, height, width),
        torch.rand(batch, 9, height, width),
        torch.randn(4, channels, 3, 3),
        torch.randn(4),
    )
    return [tensor.to(dtype).requires_grad_() for tensor in tensors]


def torchvisions(features, offsets, masks, weight, bias):
    return deform_conv2d(features, offsets, weight, bias, padding=1, mask=masks)


@pytest.mark.parametrize("shape", [(2, 5, 7, 9), (1, 3, 1, 1)])
@pytest.mark.parametrize("reach", [0, 0.5, 3, 20, 1e6])
def test_output_and_every_gradient_are_torchvisions(reach, shape):
    inputs = random_inputs(reach, shape)
    ours, theirs = deform_conv3x3(*inputs), torchvisions(*inputs)
    torch.testing.assert_close(ours, theirs)
    upstream = torch.randn_like(ours)
    gradients = [torch.autograd.grad(output, inputs, upstream) for output in (ours, theirs)]
    torch.testing.assert_close(*gradients)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("shape", [(2, 5, 7, 9), (1, 64, 1, 1)])
@pytest.mark.parametrize("reach", [0.5, 3, 1e6])
def test_the_gpu_kernel_agrees_too(reach, shape):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if not pytest.importorskip("triton").knobs.runtime.interpret and device == "cpu":
        pytest.skip("needs a GPU, or TRITON_INTERPRET=1")
    inputs = random_inputs(reach, shape)
    ours = deform.fused_deform_conv3x3(*(x.to(device, torch.float32) for x in inputs))
    outputs = ours.cpu().double(), torchvisions(*inputs)
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    upstream = torch.randn_like(outputs[1])
    gradients = [torch.autograd.grad(output, inputs, upstream) for output in outputs]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


@torch.no_grad()
def test_blocks_change_nothing(monkeypatch):
    monkeypatch.setattr(deform, "_BLOCK_ELEMENTS", 500)
    inputs = random_inputs(2, dtype=torch.float32)
    torch.testing.assert_close(deform_conv3x3(*inputs), torchvisions(*inputs), atol=1e-4, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("kernel", [deform_conv3x3, deform.torchvision_deform_conv3x3])
def test_half_precision_keeps_positions_on_a_wide_map(kernel):
    inputs = random_inputs(0.5, (1, 2, 2, 600), torch.bfloat16)
    expected = torchvisions(*(tensor.float() for tensor in inputs))
    torch.testing.assert_close(kernel(*inputs).float(), expected, atol=0.1, rtol=0)


def test_an_offset_that_is_not_a_number_spoils_only_its_own_cell():
    inputs = random_inputs(1, dtype=torch.float32)
    inputs[1].data[0, 0, 3, 3] = torch.nan
    assert deform_conv3x3(*inputs).isnan().any(1).nonzero().tolist() == [[0, 3, 3]]


def test_a_new_layer_is_a_convolution_at_half_strength():
    layer, features = DeformConv3x3(3, 4), torch.randn(1, 3, 6, 6)
    expected = torch.conv2d(features / 2, layer.weight, layer.bias, padding=1)
    torch.testing.assert_close(layer(features), expected)
