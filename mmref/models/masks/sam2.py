"""SAM 2 (Ravi et al. 2024), prompted by boxes."""

import json
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmref.checkpoint import hub
from mmref.models.base import IMAGENET_MEAN, IMAGENET_STD, Features
from mmref.models.layers.pretrained import from_folder
from mmref.models.masks.base import Masker
from mmref.utils.errors import MMRefError

_SIZES = range(64, 1025, 32)


def _load(name: str, revision: str | None) -> Any:
    """Only the image model. The Hub's folders also hold the memory that videos need."""
    from transformers import Sam2Config, Sam2Model

    folder = hub.fetch(name, revision, hub.CONFIG, hub.SAFETENSORS)
    stated = json.loads((folder / "config.json").read_bytes())
    if stated.get("model_type") in ("sam2", "sam2_video"):
        config = Sam2Config(**{key: stated.get(key) for key in Sam2Config.sub_configs})
        sam, report = from_folder(Sam2Model, folder, config=config, output_loading_info=True)
        if not report["missing_keys"]:
            return sam.float()
    raise MMRefError(f"{name} is not a whole SAM 2 model. Name one, such as {hub.SAM2}.")


@MODELS.register_module()
class Sam2Masker(Masker):
    """Its image encoder runs once a photo, and its small decoder once a box.

    Args:
        pretrained: A SAM 2 or 2.1 model on the Hub, or its folder.
        size: It was trained at 1,024. At 448 its attention windows need no padding.
    """

    pixel_mean: Tensor
    pixel_std: Tensor
    positions: Tensor

    def __init__(
        self, pretrained: str = hub.SAM2, revision: str | None = None, size: int = 448
    ) -> None:
        super().__init__()
        if not (isinstance(size, int) and size in _SIZES):
            raise MMRefError(f"SAM 2's size is a multiple of 32 from 64 to 1024, not {size!r}.")
        sam = _load(pretrained, revision)
        self.size, self.prompts, self.decoder = size, sam.prompt_encoder, sam.mask_decoder
        self.prompts.input_image_size = size
        self.prompts.image_embedding_size = (size // 16, size // 16)
        self.encoder, self.no_memory = sam.vision_encoder, sam.no_memory_embedding
        self.register_buffer("positions", sam.get_image_wide_positional_embeddings())
        self.register_buffer("pixel_mean", torch.tensor(IMAGENET_MEAN))
        self.register_buffer("pixel_std", torch.tensor(IMAGENET_STD))

    def costly_parts(self) -> list[nn.Module]:
        return [self.encoder, self.decoder, self.decoder.conv_s0, self.decoder.conv_s1]

    def encode_photo(self, canvas: Tensor) -> Features:
        pixels = ((canvas - self.pixel_mean) / self.pixel_std)[None].permute(0, 3, 1, 2)
        fine, middle, coarse = self.encoder(pixels).fpn_hidden_states
        return {
            "fine": self.decoder.conv_s0(fine),
            "middle": self.decoder.conv_s1(middle),
            "coarse": coarse + self.no_memory.view(1, -1, 1, 1),
        }

    def segment(self, photo: Features, boxes: Tensor) -> tuple[Tensor, Tensor]:
        sparse, dense = self.prompts(None, None, boxes[None], None)
        details = [photo["fine"], photo["middle"]]
        logits, ious, *_ = self.decoder(
            photo["coarse"], self.positions, sparse, dense, False, details
        )
        return logits[0, :, 0], ious[0, :, 0]
