"""A training loop that can start at any step and go on exactly as if it had never stopped.

No random state is stored. Each sample and each step seeds itself from the run's seed and its own
place in the run, so the number of loader workers makes no difference either.
"""

from contextlib import closing
from functools import cached_property

import torch
from mmdet.registry import LOOPS
from mmengine.dist import all_reduce
from mmengine.runner import EpochBasedTrainLoop

from mmref.datasets.loader.seeding import draw_seeds, seed_everything
from mmref.datasets.loader.train_loader import Batch, TrainLoader
from mmref.engine.distributed import share_first
from mmref.engine.optim.accumulation import EvenAccumulation
from mmref.utils.errors import MMRefError

_REMEMBERED_STEPS = 10_000


@LOOPS.register_module()
class ResumableTrainLoop(EpochBasedTrainLoop):
    _epoch: int
    _iter: int
    skipped = 0  # Samples that the pipeline dropped in this epoch, on all processes.

    @cached_property
    def batches(self) -> TrainLoader:
        return TrainLoader(self.dataloader)

    def run_epoch(self) -> None:
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        steps = len(self.dataloader)
        done = self._iter - self._epoch * steps
        optimiser = EvenAccumulation(self.runner.optim_wrapper, done, steps)
        examples: list[str] = []
        with closing(self.batches.epoch(done, self._seeds)) as batches:
            for number, batch in enumerate(batches, done):
                self._count(batch, optimiser)
                self._take_step(number, batch.data, optimiser)
                examples = [*examples, *batch.skipped][:3]
        self._report_skipped(examples)
        share_first(self.runner.model.buffers())  # So that all validate the model that is saved.
        for history in self.runner.message_hub.log_scalars.values():
            # By default it keeps a million values, and copies them all at each step.
            history.max_length = max(steps, _REMEMBERED_STEPS)
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1

    def _count(self, batch: Batch, optimiser: EvenAccumulation) -> None:
        """Sum the step's expressions over all processes. A loader's error stops them all."""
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
        self.skipped += skipped

    def _take_step(self, number: int, data: dict, optimiser: EvenAccumulation) -> None:
        (seed,) = self._seeds(number, 1)
        seed_everything(seed)
        torch.manual_seed(seed)  # For a GPU's generator.
        place = {"batch_idx": number, "data_batch": data}
        self.runner.call_hook("before_train_iter", **place)
        outputs = self.runner.model.train_step(data, optim_wrapper=optimiser)
        self.runner.call_hook("after_train_iter", **place, outputs=outputs)
        self._iter += 1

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
