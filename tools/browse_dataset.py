#!/usr/bin/env python
"""Draw a config's training samples as its pipeline gives them, with a panel an expression."""

import argparse
import sys
from pathlib import Path

from mmdet.registry import DATASETS
from PIL import Image

import mmref.plugin  # noqa: F401
from mmref.cli import options
from mmref.config.data_sets import complete_loaders
from mmref.config.loading import choose_data, load_config, override
from mmref.datasets.dataset import SkippedSampleError
from mmref.datasets.loader.seeding import seed_everything
from mmref.structures.answers import Answer, Candidate
from mmref.utils.errors import MMRefError
from mmref.visualization.drawing import MAX_PANELS, draw_answers, save_picture


def draw(packed: dict) -> Image.Image:
    sample, answers = packed["data_samples"], []
    if "expressions" not in sample or not packed["inputs"].numel():
        raise MMRefError("This config's training samples are not photos with expressions.")
    for text, targets in zip(sample.expressions.texts, sample.expressions.targets, strict=True):
        first, *rest = sample.gt_instances.bboxes[targets].tolist() or [None]
        answers.append(Answer(text, first, 1.0, tuple(Candidate(box, 1.0) for box in rest)))
    return draw_answers(Image.fromarray(packed["inputs"].numpy()), answers[:MAX_PANELS])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a path, or a bundled config's name")
    parser.add_argument("--output-dir", type=Path, default="work_dirs/browse")
    parser.add_argument("--count", type=options.positive_int, default=20, help="samples to draw")
    parser.add_argument("--not-show", action="store_true", help="accepted; no window ever opens")
    parser.add_argument("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE")
    options.add_data_options(parser)
    args = parser.parse_args(argv)

    config = load_config(args.config)
    choose_data(config, args.data, args.images, args.sets, args.scheme)
    override(config, options.parse_overrides(args.cfg_options))
    complete_loaders(config)
    dataset = DATASETS.build({**config.train_dataloader.dataset, "_scope_": "mmdet"})
    args.output_dir.mkdir(parents=True, exist_ok=True)
    for index in range(min(args.count, len(dataset))):
        seed_everything(index)
        try:
            packed = dataset[index]
        except SkippedSampleError as error:
            print(f"The pipeline skipped {error.photo}.")
            continue
        name = f"{index:04}_{Path(packed['data_samples'].img_path).stem}.jpg"
        save_picture(draw(packed), args.output_dir / name)
    print(f"The pictures are in {args.output_dir}")


if __name__ == "__main__":
    try:
        main()
    except MMRefError as error:
        sys.exit(f"mmref: error: {error}")
