"""Training speed of RCCF beside the plain reference, loader included.

    python benchmarks/training.py DATA [--size 256] [--steps 20] [--device cuda --amp]

The reference is trained as other toolboxes do it: one expression a sample. Both get the same
number of photos a step, so the ratio of photos a second is the ratio of their steps.
"""

import argparse
import itertools
import time
from dataclasses import replace

import torch
from mmengine.registry import init_default_scope
from mmengine.runner import Runner

import mmref.plugin  # noqa: F401
from mmref.apis.benchmark import processor_name
from mmref.apis.evaluation import load_records
from mmref.apis.reference import plain_config
from mmref.checkpoint.model_folder import build_model
from mmref.config.data_sets import complete_loaders
from mmref.config.data_values import learn_from
from mmref.config.loading import choose_data, load_config
from mmref.datasets.dataset import RecordDataset
from mmref.datasets.loader.train_loader import TrainLoader
from mmref.engine.devices import choose_device
from mmref.models.layers.precision import has_fast_bfloat16
from mmref.structures.records import Record


def one_expression_each(records: list[Record]) -> list[Record]:
    return [
        replace(record, texts=(text,), targets=record.targets[row : row + 1])
        for record in records
        for row, text in enumerate(record.texts)
    ]


def _seeds(step: int, count: int) -> list[int]:
    return list(range(step * count, (step + 1) * count))


def rates(
    model_config: dict,
    loader_config: dict,
    records: list[Record],
    args: argparse.Namespace,
    amp: bool,
) -> tuple[float, float]:
    """Photos and expressions a second, after two steps of warm-up."""
    device = choose_device(args.device)
    model = build_model(model_config).to(device).train()
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-4, fused=True)
    # One long epoch, as on the full sets, so that starting the workers again is not timed.
    repeats = -(-(args.steps + 2) * args.batch_size // len(records))
    dataset = RecordDataset(records * repeats, loader_config["dataset"]["pipeline"])
    loader = Runner.build_dataloader({**loader_config, "dataset": dataset}, seed=0)
    batches = (batch.data for batch in TrainLoader(loader).epoch(0, _seeds))
    photos = expressions = 0
    for step, batch in enumerate(itertools.islice(batches, args.steps + 2)):
        with torch.autocast(device.type, torch.bfloat16, amp and has_fast_bfloat16(device)):
            losses = model(**model.data_preprocessor(batch, True), mode="loss")
        loss = sum(losses.values())
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        loss.item()  # Waits for a GPU.
        if step < 2:
            started = time.perf_counter()
        else:
            photos += len(batch["inputs"])
            expressions += sum(len(sample.expressions) for sample in batch["data_samples"])
    seconds = time.perf_counter() - started
    return photos / seconds, expressions / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--device")
    parser.add_argument("--amp", action="store_true", help="for ours; the reference stays fp32")
    args = parser.parse_args()

    init_default_scope("mmdet")
    config = load_config("rccf_dla34_refcoco")
    config.model.frame.size = args.size
    config.train_dataloader.update(batch_size=args.batch_size, num_workers=args.workers)
    config.train_dataloader.pin_memory = torch.cuda.is_available()
    choose_data(config, [args.data])
    complete_loaders(config)
    records = load_records(config.train_dataloader.dataset)
    model = learn_from(config.model, records)
    ours = rates(model, config.train_dataloader, records, args, args.amp)
    plain = rates(
        plain_config(model), config.train_dataloader, one_expression_each(records), args, False
    )

    print(f"{processor_name()}, {choose_device(args.device)}, {args.size}x{args.size}")
    for unit, fast, slow in zip(("photos", "expressions"), ours, plain, strict=True):
        print(f"{unit} a second: {fast:.2f}, plain reference {slow:.3f}, ratio {fast / slow:.1f}")


if __name__ == "__main__":
    main()
