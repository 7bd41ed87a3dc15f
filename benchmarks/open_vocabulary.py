"""Train a trial head that has never met some categories, to test it on them.

    python benchmarks/open_vocabulary.py DATA WORK_DIR NAME ...
    python benchmarks/ready_made.py DATA --categories NAME ... --model WORK_DIR
    python benchmarks/ready_made.py DATA --categories NAME ... --owlvit

Their objects and expressions are left out, and so are their names from the first stage. The trial
skips the training on boxes alone.
"""

import argparse
import csv
from pathlib import Path

import mmref.plugin  # noqa: F401
from mmref.apis.evaluation import load_records
from mmref.config.loading import choose_data, load_config, set_epochs
from mmref.engine.training import train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("categories", nargs="+")
    args = parser.parse_args()

    source = {"type": "ExpressionDataset", "path": args.data, "split": "train", "training": True}
    args.work_dir.mkdir(parents=True)
    with (args.work_dir / "trial.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", "text", "x1", "y1", "x2", "y2", "category", "split"])
        for record in load_records(source):
            mentions = [*zip(record.texts, record.first_targets, strict=True)]
            mentions += [
                ("", row) for row in range(len(record.boxes)) if row not in record.first_targets
            ]
            for text, row in mentions:
                if (category := record.categories[row]) not in args.categories:
                    table.writerow(
                        [Path(record.image).resolve(), text, *record.boxes[row], category, "train"]
                    )

    config = load_config("rerank_owlvit_refcoco")
    choose_data(config, [str(args.work_dir / "trial.csv")])
    from mmdet.evaluation import get_classes  # It imports only once the plug-in has.

    names = (name.replace("_", " ") for name in get_classes("coco"))
    config.model.stage.names = [name for name in names if name not in args.categories]
    config.update(work_dir=str(args.work_dir), init_model=None)
    config.optim_wrapper.optimizer.lr = 1.5e-3
    set_epochs(config, 4)
    train(config)


if __name__ == "__main__":
    main()
