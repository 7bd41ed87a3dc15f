#!/usr/bin/env python
"""Count a config's parameters, and its multiply-adds for one photo and one expression.

MMDetection's script of this name imports compiled operators, and gives a model no text.
"""

import argparse
import sys

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.registry import init_default_scope
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import mmref.plugin
from mmref.checkpoint.model_folder import build_model
from mmref.cli.options import parse_overrides
from mmref.config.data_sets import complete_loaders
from mmref.config.data_values import learn_from
from mmref.config.loading import drop_pretrained, load_config, override
from mmref.datasets.dataset import RecordDataset
from mmref.structures.records import Record


def count(args: argparse.Namespace) -> None:
    config = load_config(args.config)
    override(config, parse_overrides(args.cfg_options))
    drop_pretrained(config)  # The count is the same, and no weights are downloaded.
    complete_loaders(config)
    init_default_scope("mmdet")
    box, target = np.array([[100, 50, 300, 250]], np.float32), np.ones((1, 1), bool)
    photo = Record(
        image=str(mmref.sample("coffee")),
        boxes=box,
        categories=("cup",),
        texts=(args.text,),
        targets=target,
    )
    model = build_model(learn_from(config.model, [photo])).eval()
    batch = pseudo_collate([RecordDataset([photo], config.test_dataloader.dataset.pipeline)[0]])
    # The counter cannot see into fused attention and LSTM kernels.
    torch.backends.mha.set_fastpath_enabled(False)
    torch.backends.mkldnn.enabled = False
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model.requires_grad_(False).test_step(batch)
    print(f"Input shape: {tuple(batch['inputs'][0].shape)}")
    print(f"Flops: {counter.get_total_flops() / 2e9:.4g}G multiply-adds")
    print(f"Params: {sum(x.numel() for x in model.parameters()) / 1e6:.4g}M")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a path, or a bundled config's name")
    parser.add_argument("--text", default="the cup on the left")
    parser.add_argument("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE")
    try:
        count(parser.parse_args())
    except mmref.MMRefError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
