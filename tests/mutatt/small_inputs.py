"""A small MutAtt, and photos with boxes for it."""

import copy
from functools import cache

import numpy as np
import torch
from PIL import Image

import mmref.plugin  # noqa: F401
from mmref.checkpoint.model_folder import build_model
from mmref.config.loading import load_config, override
from mmref.datasets.transforms.sample import loaded
from mmref.datasets.transforms.steps import PackExpressions
from mmref.structures.records import Record

WORDS = ["red", "blue", "cup", "left", "of", "the", "plate"]
bundled = cache(load_config)


def small_config(**changes):
    """`changes` are keys of the model's config, with two underscores for a dot."""
    config = copy.deepcopy(bundled("mutatt_tiny_scenes"))
    config.model.text_encoder.update(
        vocabulary=WORDS, embedding_channels=8, word_channels=10, hidden_channels=6
    )
    config.model.head.update(channels=12, attribute_words=WORDS[:2], attribute_counts=[4, 1])
    override(config, {f"model.{key.replace('__', '.')}": x for key, x in changes.items()})
    return config.model


def small_model(**changes):
    return build_model(small_config(**changes)).eval()


def random_boxes(count, side=64):
    corners = torch.rand(count, 2) * (side - 20)
    return torch.cat([corners, corners + 4 + torch.rand(count, 2) * 16], 1)


def noise(seed=0, height=64, width=64):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def sample(labels, expressions, name="a.jpg", boxes=None, seed=0):
    """The canvas and data sample of a 64-pixel photo. `expressions` are (text, target) pairs."""
    boxes = np.float32(random_boxes(len(labels)).numpy() if boxes is None else boxes)
    texts, targets = zip(*expressions, strict=True)
    record = Record(name, boxes, tuple(map(str, labels)), texts, np.array(targets))
    start = {
        "record": record,
        "photo": Image.fromarray(noise(seed)),
        "gt_bboxes_labels": np.int64(labels),
    }
    packed = PackExpressions()(loaded(start, (64, 64)))
    return packed["inputs"], packed["data_samples"]


def batch(*samples):
    return tuple(map(list, zip(*samples, strict=True)))


def tokens(model, texts):
    return tuple(map(torch.from_numpy, model.text_encoder.tokenizer.encode(texts)))
