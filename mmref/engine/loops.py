"""A training loop that can start at any step and go on exactly as if it had never stopped.

No random state is stored. Each sample and each step seeds itself from the run's seed and its own
place in the run, so the number of loader workers makes no difference either.
"""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import torch
from mmdet.registry import LOOPS
from mmengine.dist import all_reduce
from mmengine.optim import OptimWrapper
from mmengine.runner import EpochBasedTrainLoop
from torch import nn
from torch.utils.data import DataLoader

from mmref.datasets.loader.batches import Batch, Seeds, draw_seeds, load_batches, seed_everything
from mmref.engine.distributed import share_first
from mmref.engine.optim.accumulation import EvenAccumulation
from mmref.utils.errors import MMRefError

_REMEMBERED_STEPS = 10_000


class Step(NamedTuple):
    number: int
    batch: Batch
    optimiser: EvenAccumulation
    skipped: int  # Samples that the pipeline dropped, on all processes.


def epoch_steps(
    loader: DataLoader, wrapper: OptimWrapper, done: int, seeds: Seeds
) -> Generator[Step, None, None]:
    """An epoch's steps after the first `done`, seeded. A loader's error stops all processes."""
    optimiser = EvenAccumulation(wrapper, done, len(loader))
    with closing(load_batches(loader, done, seeds)) as batches:
        for number, batch in enumerate(batches, done):
            samples = batch.data["data_samples"] if batch.error is None else ()
            # A detector's samples have no expressions; each counts as one.
            own = sum(len(x.get("expressions", [None])) for x in samples)
            counted = 0 if batch.is_stand_in else own
            counts = torch.tensor([own, counted, len(batch.skipped), batch.error is not None])
            all_reduce(counts)
            averaged, counted, skipped, failures = counts.tolist()
            if failures:
                raise batch.error or MMRefError("Another process could not load its photos.")
            optimiser.expect(averaged, counted, batch.is_stand_in)
            (seed,) = seeds(number, 1)
            seed_everything(seed)
            torch.manual_seed(seed)  # For a GPU's generator.
            yield Step(number, batch, optimiser, skipped)


@LOOPS.register_module()
class ResumableTrainLoop(EpochBasedTrainLoop):
    _epoch: int
    _iter: int
    skipped = 0  # Samples that the pipeline dropped in this epoch, on all processes.
    is_in_step = False  # If so, the weights may be half changed, or not finite.

    def start_at(self, epochs: int, steps: int, skipped: int) -> None:
        self._epoch, self.skipped = epochs, skipped if steps else 0
        self._iter = epochs * len(self.dataloader) + min(steps, len(self.dataloader))

    def run(self) -> nn.Module:
        try:
            return super().run()
        except Exception:
            if not self.is_in_step:
                self.runner.call_hook("before_failing")
            raise
        finally:
            self.runner.call_hook("after_train_or_error")

    def run_epoch(self) -> None:
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        steps = len(self.dataloader)
        done = self._iter - self._epoch * steps
        examples: list[str] = []
        coming = epoch_steps(self.dataloader, self.runner.optim_wrapper, done, self._seeds)
        with closing(coming):
            for step in coming:
                self._take_step(step)
                examples = [*examples, *step.batch.skipped][:3]
        self._report_skipped(examples)
        share_first(self.runner.model.buffers())  # So that all validate the model that is saved.
        for history in self.runner.message_hub.log_scalars.values():
            # By default it keeps a million values, and copies them all at each step.
            history.max_length = max(steps, _REMEMBERED_STEPS)
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1

    def _take_step(self, step: Step) -> None:
        self.is_in_step, self.skipped = True, self.skipped + step.skipped
        place = {"batch_idx": step.number, "data_batch": step.batch.data}
        self.runner.call_hook("before_train_iter", **place)
        outputs = self.runner.model.train_step(step.batch.data, optim_wrapper=step.optimiser)
        self.runner.call_hook("after_train_iter", **place, outputs=outputs)
        self.is_in_step, self._iter = False, self._iter + 1

    def _seeds(self, step: int, count: int) -> list[int]:
        return draw_seeds(self.runner.seed, self.runner.rank, self._epoch, step, count)

    def _report_skipped(self, examples: list[str]) -> None:
        if self.skipped:
            self.runner.logger.warning(
                f"Epoch {self._epoch + 1} skipped {self.skipped:,} of "
                f"{len(self.dataloader.dataset):,} samples, for which the pipeline gave None"
                + (f", such as {', '.join(examples)}." if examples else ".")
            )
        self.skipped = 0
