"""CenterNet's published DLA-34 weights (`ctdet_coco_dla_2x.pth`) as an RCCF trunk and neck."""

import re

import torch
from torch import Tensor

# CenterNet reads BGR pixels over 255.
_BGR_MEAN, _BGR_STD = (0.408, 0.447, 0.470), (0.289, 0.274, 0.278)
_FIRST_CONV = "backbone.network.base_layer.0.weight"
_UNUSED = re.compile(r"base\.(fc|level[34]\.project)\.")
_NECK = re.compile(r"(?:dla_up\.ida_(\d)|ida_up)\.(proj|node|up)_(\d)\.(.+)")


def is_centernet(weights: dict[str, Tensor]) -> bool:
    return "base.base_layer.0.weight" in weights and "ida_up.up_1.weight" in weights


def _rename(key: str) -> str:
    if key.startswith("base."):
        return key.replace("base.", "backbone.network.", 1)
    if not (match := _NECK.fullmatch(key)):
        return key  # Its detection heads; fine-tuning lists them as skipped.
    block, part, number, rest = match.groups()
    merge = f"neck.{f'dla_up.{block}' if block else 'ida_up'}.{int(number) - 1}"
    rest = re.sub(r"^actf\.0\.", "1.", re.sub(r"^conv\.", "0.", rest))
    return f"{merge}.{'project' if part == 'proj' else part}.{rest}"


def convert_centernet(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    converted = {_rename(key): value for key, value in weights.items() if not _UNUSED.match(key)}
    converted[_FIRST_CONV] = converted[_FIRST_CONV].flip(1)
    converted["pixel_mean"] = 255 * torch.tensor(_BGR_MEAN[::-1])
    converted["pixel_std"] = 255 * torch.tensor(_BGR_STD[::-1])
    return converted
