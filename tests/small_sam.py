"""A random SAM 2, small enough to test with."""

import torch
from transformers import Sam2Config, Sam2Model

SIZE = 128


def save_small_sam(folder):
    """As a folder from the Hub holds it. It is laid out for photos of `SIZE` pixels."""
    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": 8,
        "blocks_per_stage": [1, 1, 1, 1],
        "embed_dim_per_stage": [8, 16, 24, 32],
        "num_attention_heads_per_stage": [1, 1, 1, 1],
        "global_attention_blocks": [],
    }
    config = Sam2Config(
        vision_config={
            "backbone_config": backbone,
            "backbone_channel_list": [32, 24, 16, 8],
            "backbone_feature_sizes": [[SIZE // stride] * 2 for stride in (4, 8, 16)],
            "fpn_hidden_size": 32,
        },
        prompt_encoder_config={"hidden_size": 32, "image_size": SIZE},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2},
    )
    torch.manual_seed(4)  # Then about half of the pixels are object.
    sam = Sam2Model(config).eval()
    for weight in sam.parameters():
        if weight.ndim > 1:  # Its own start gives logits of nearly zero.
            torch.nn.init.normal_(weight, std=weight[0].numel() ** -0.5)
    sam.save_pretrained(folder)
    return sam
