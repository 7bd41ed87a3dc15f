"""A file with CenterNet's key names, against its forward pass written out from those names."""

import timm
import torch
import torch.nn.functional as F
from torchvision.ops import deform_conv2d

from mmref.checkpoint.model_folder import build_model, read_model
from mmref.checkpoint.weights import start_from
from mmref.config.loading import load_config

from .parts import reads_legacy_files

# Each block's output channels, then the input channels and the enlargement of each step.
BLOCKS = {
    "dla_up.ida_0": (256, [(512, 2)]),
    "dla_up.ida_1": (128, [(256, 2)] * 2),
    "dla_up.ida_2": (64, [(128, 2)] * 3),
    "ida_up": (64, [(128, 2), (256, 4)]),
}


def centernet_weights(trunk):
    weights = {f"base.{key}": value for key, value in trunk.state_dict().items()}
    weights["base.level3.project.0.weight"] = torch.zeros(128, 64, 1, 1)
    weights["hm.2.bias"] = torch.zeros(80)
    for block, (width, steps) in BLOCKS.items():
        for k, (channels, factor) in enumerate(steps, 1):
            weights[f"{block}.up_{k}.weight"] = torch.rand(width, 1, 2 * factor, 2 * factor) / 2
            for part, inputs in ((f"{block}.proj_{k}", channels), (f"{block}.node_{k}", width)):
                for conv, outputs in (("conv", width), ("conv.conv_offset_mask", 27)):
                    weights[f"{part}.{conv}.weight"] = torch.randn(outputs, inputs, 3, 3) / inputs
                    weights[f"{part}.{conv}.bias"] = torch.randn(outputs)
                for name in ("running_mean", "running_var", "weight", "bias"):
                    weights[f"{part}.actf.0.{name}"] = torch.rand(width) + 0.5
    return weights


def centernet_features(trunk, weights, bgr):
    def under(prefix):
        return [value for key, value in weights.items() if key.rpartition(".")[0] == prefix]

    def deform(part, x):
        moves = F.conv2d(x, *under(f"{part}.conv.conv_offset_mask"), padding=1)
        x = deform_conv2d(
            x, moves[:, :18], *under(f"{part}.conv"), padding=1, mask=moves[:, 18:].sigmoid()
        )
        return F.batch_norm(x, *under(f"{part}.actf.0")).relu()

    def aggregate(block, maps, start):
        width, steps = BLOCKS[block]
        for k, (_, factor) in enumerate(steps, 1):
            x = deform(f"{block}.proj_{k}", maps[start + k])
            x = F.conv_transpose2d(
                x, *under(f"{block}.up_{k}"), None, factor, factor // 2, groups=width
            )
            maps[start + k] = deform(f"{block}.node_{k}", x + maps[start + k - 1])
        return maps[-1]

    x = (bgr / 255 - torch.tensor([0.408, 0.447, 0.470])) / torch.tensor([0.289, 0.274, 0.278])
    maps = [trunk.level2(trunk.level1(trunk.level0(trunk.base_layer(x.permute(2, 0, 1)[None]))))]
    for level in (trunk.level3, trunk.level4, trunk.level5):
        maps.append(level(maps[-1]))
    outputs = [aggregate(f"dla_up.ida_{i}", maps, 2 - i) for i in range(3)]
    return aggregate("ida_up", outputs[::-1], 0)[0].permute(1, 2, 0)


@torch.no_grad()
def test_published_weights_give_the_same_features(tmp_path):
    torch.manual_seed(0)
    trunk = timm.create_model("dla34").eval()
    weights, path = centernet_weights(trunk), tmp_path / "ctdet_coco_dla_2x.pth"
    saved = {"epoch": 230, "state_dict": {f"module.{key}": x for key, x in weights.items()}}
    torch.save(saved, path, _use_new_zipfile_serialization=not reads_legacy_files())

    # The config names ImageNet weights on the Hub; none are fetched, as all would be replaced.
    model = build_model(load_config("rccf_dla34_refcoco").model)
    start_from(model, read_model(path).weights, path)
    rgb = torch.randint(256, (64, 64, 3), dtype=torch.uint8)
    (photo,) = model.eval().encode_photos([rgb], torch.zeros(1, 4))
    expected = centernet_features(trunk, weights, rgb.flip(2))
    assert expected.std((0, 1)).mean() > 0.01
    torch.testing.assert_close(photo["level0"], expected, atol=1e-4, rtol=1e-4)
