"""MMDetection's own backbones, necks and BERT, from config alone."""

import copy
import json

import pytest
import torch
from mmdet.registry import MODELS
from transformers import BertConfig, BertModel, BertTokenizer

import mmref
from mmref import MMRefError
from mmref.checkpoint.allow_list import allowed_config
from mmref.checkpoint.inheritance import inherit_learned
from mmref.checkpoint.model_folder import build_model
from mmref.config.data_values import learn_from
from mmref.config.loading import find_config, load_config
from mmref.deploy.acceleration import accelerate
from mmref.models import build_backbone
from mmref.structures.geometry import Frame
from tests.apis.test_export import assert_same_answers

RESNET = {"type": "ResNet", "depth": 18, "base_channels": 16, "norm_eval": False}
SWIN = {"embed_dims": 12, "depths": [1] * 4, "num_heads": [1] * 4, "window_size": 4}
_SLIM = {"depth": 50, "base_channels": 16}
_GROUPED = {**_SLIM, "base_width": 16}
_STAGES = {
    f"stage{n}": {
        "num_modules": 1,
        "num_branches": n,
        "block": "BASIC",
        "num_blocks": [1] * n,
        "num_channels": [16] * n,
    }
    for n in (1, 2, 3, 4)
}
# What each needs, or what makes it small. Any other is built with its defaults.
BACKBONES = {
    "ResNet": {"depth": 18, "conv_cfg": {"type": "ConvWS"}},
    "ResNetV1d": {"depth": 18},
    "ResNeXt": _GROUPED,
    "ResNeSt": _GROUPED,
    "Res2Net": _SLIM,
    "DetectoRS_ResNet": {**_SLIM, "conv_cfg": {"type": "ConvAWS"}, "norm_eval": False},
    "DetectoRS_ResNeXt": _GROUPED,
    "RegNet": {"arch": "regnetx_400mf"},
    "HRNet": {"extra": _STAGES},
    "HourglassNet": {"downsample_times": 2, "stage_channels": [16] * 3, "stage_blocks": [1] * 3},
    "SSDVGG": {"depth": 11, "out_feature_indices": [9, 14]},
    "SwinTransformer": SWIN,
    "PyramidVisionTransformer": {"num_layers": [1] * 4},
    "PyramidVisionTransformerV2": {"num_layers": [1] * 4},
    "CSPDarknet": {"widen_factor": 0.25, "deepen_factor": 0.33},
    "CSPNeXt": {"widen_factor": 0.25, "deepen_factor": 0.33},
    "TridentResNet": {
        "depth": 50,
        "num_stages": 3,
        "strides": [1, 2, 2],
        "dilations": [1, 1, 1],
        "out_indices": [2],
        "num_branch": 1,
        "test_branch_idx": 0,
        "trident_dilations": [1],
    },
}
_FPN = {"out_channels": 16, "num_outs": 4}
_LAST_THREE = {**RESNET, "out_indices": [1, 2, 3]}
NECKS = [
    (RESNET, None),
    (RESNET, {"type": "FPN", **_FPN, "num_outs": 5}),
    (RESNET, {"type": "PAFPN", **_FPN}),
    (RESNET, {"type": "HRFPN", **_FPN}),
    (RESNET, {"type": "ChannelMapper", "out_channels": 16}),
    (RESNET, [{"type": "FPN", **_FPN}, {"type": "BFP", "in_channels": 16, "num_levels": 4}]),
    (_LAST_THREE, {"type": "NASFPN", **_FPN, "num_outs": 5, "stack_times": 1}),
    (_LAST_THREE, {"type": "YOLOXPAFPN", "out_channels": 16}),
    (_LAST_THREE, {"type": "CSPNeXtPAFPN", "out_channels": 16}),
    (
        _LAST_THREE,
        {
            "type": "YOLOV3Neck",
            "num_scales": 3,
            "in_channels": [128, 64, 32],
            "out_channels": [64, 32, 16],
        },
    ),
    (
        RESNET,
        {
            "type": "CTResNetNeck",
            "in_channels": 128,
            "num_deconv_filters": [32, 16],
            "num_deconv_kernels": [4, 4],
            "use_dcn": False,
        },
    ),
]


def check_rccf(size, **parts):
    """It passes the allow-list as JSON, takes a gradient, and its fast path changes nothing."""
    config = {**load_config("rccf_tiny_scenes").model, "frame": {"size": size}, **parts}
    torch.manual_seed(0)
    model = build_model(allowed_config(json.loads(json.dumps(config))))
    model.init_weights()
    canvases = list(torch.randint(256, (2, size, size, 3), dtype=torch.uint8))
    inputs = canvases, torch.tensor([[0.0, 0, size, size]] * 2)
    text = model.encode_texts(torch.tensor([[1]]), torch.tensor([[True]]))
    model.score(model.train().encode_photos(*inputs)[0], text).square().mean().backward()
    assert any(x.grad is not None and x.grad.any() for x in model.backbone.parameters())
    with torch.no_grad():
        photo = model.eval().encode_photos(*inputs)[0]
        assert photo["inside"].shape[1] * model.head.stride == pytest.approx(size)
        expected = model.score(photo, text)
        fast = accelerate(copy.deepcopy(model), torch.device("cpu"), torch.float32)
        found = fast.score(fast.encode_photos(*inputs)[0], text)
    torch.testing.assert_close(found, expected, atol=1e-3 * expected.abs().max().item(), rtol=0)


@pytest.mark.parametrize(
    "name",
    [x for x, kind in MODELS.module_dict.items() if "mmdet.models.backbones" in kind.__module__],
)
def test_rccf_builds_on_each_stock_backbone(name):
    check_rccf(64, backbone={"type": name, **BACKBONES.get(name, {})})


@pytest.mark.parametrize(("backbone", "neck"), NECKS)
def test_rccf_builds_on_stock_necks(backbone, neck):
    check_rccf(256 if "NASFPN" in str(neck) else 128, backbone=backbone, neck=neck)


def test_widths_and_strides_are_found_and_the_pass_leaves_no_trace():
    backbone, _, shapes = build_backbone(RESNET, None, Frame(96))
    assert shapes == ([16, 32, 64, 128], [4, 8, 16, 32])
    assert backbone.norm1.training and not backbone.norm1.num_batches_tracked


def test_a_size_that_the_backbone_cannot_take_is_named():
    with pytest.raises(MMRefError, match=r"cannot take 101 pixels.*such as 128"):
        build_backbone({"type": "CSPDarknet", **BACKBONES["CSPDarknet"]}, None, Frame(101))


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "red", "shape", "leftmost"]
    BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=2, **sizes)).save_pretrained(
        folder
    )
    return str(folder)


@pytest.mark.parametrize("backbone", [RESNET, {"type": "SwinTransformer", **SWIN}])
def test_a_model_of_stock_parts_trains_loads_tests_and_exports(
    run, scenes, scene, bert, tmp_path, backbone
):
    text = {"type": "BertModel", "name": bert, "num_layers_of_embedded": 2}
    parts = {"backbone": backbone, "neck": {"type": "FPN", **_FPN}, "text_encoder": text}
    model = {key: {"_delete_": True, **part} for key, part in parts.items()}
    config, work_dir = tmp_path / "stock.py", tmp_path / "run"
    config.write_text(f"_base_ = [{str(find_config('rccf_tiny_scenes'))!r}]\nmodel = {model}")
    assert run("train", config, "--data", scenes, "--work-dir", work_dir, "--epochs", 1).status == 0
    ways = (["--model", work_dir], [config, work_dir / "epoch_1.pth", "--data", scenes])
    first, second = (json.loads(run("test", *x, "--exact", "--json").out) for x in ways)
    assert first["mean_iou"] == second["mean_iou"]
    assert run("export", tmp_path / "export", "--model", work_dir).status == 0
    models = [mmref.load(x, exact=True, device="cpu") for x in (tmp_path / "export", work_dir)]
    assert_same_answers(*models, scene)


@torch.no_grad()
def test_bert_gives_the_states_of_mmdetections_own(bert):
    stock = {"type": "BertModel", "name": bert, "num_layers_of_embedded": 2}
    ours = MODELS.build(
        learn_from(inherit_learned({"text_encoder": stock}, {}), [])["text_encoder"]
    )
    ours.init_weights()
    tokens, mask = map(torch.from_numpy, ours.tokenizer.encode(["the red shape"]))
    inputs = {"input_ids": tokens, "attention_mask": mask, "position_ids": None}
    theirs = MODELS.build(stock).eval().language_backbone({**inputs, "token_type_ids": None})
    # It divides their mean by their number once more.
    torch.testing.assert_close(ours.eval()(tokens, mask).states, 2 * theirs["embedded"])
