"""A random OWL-ViT, small enough to test with."""

import string

import torch
from transformers import CLIPTokenizer, OwlViTConfig, OwlViTForObjectDetection

_SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SMALL_OWLVIT = {
    "text_config": {**_SIZES, "vocab_size": 200, "bos_token_id": 0, "eos_token_id": 1},
    "vision_config": {**_SIZES, "image_size": 128, "patch_size": 16},
    "projection_dim": 16,
}


def save_small_owlvit(folder):
    """As a folder from the Hub holds it, with a tokeniser that spells every word out."""
    pieces = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    pieces += ["<|startoftext|>", "<|endoftext|>"]
    CLIPTokenizer(vocab={x: n for n, x in enumerate(pieces)}, merges=[]).save_pretrained(folder)
    torch.manual_seed(0)
    detector = OwlViTForObjectDetection(OwlViTConfig(**SMALL_OWLVIT)).eval()
    for head in (detector.box_head, detector.class_head):
        for weight in head.parameters():
            torch.nn.init.normal_(weight, std=0.3)
    detector.save_pretrained(folder)
    return detector
