"""A training loop that can start at any step and go on exactly as if it had never stopped.

No random state is stored. Each sample and each step seeds itself from the run's seed and its own
place in the run, so the number of loader workers makes no difference either.
"""

from contextlib import closing

import torch
from mmdet.registry import LOOPS
from mmengine.dist import all_reduce
from mmengine.runner import EpochBasedTrainLoop
from torch import nn

from mmref.engine.accumulation import EvenAccumulation
from mmref.engine.batches import Batch, draw_seeds, load_batches, seed_everything
from mmref.engine.processes import share_first

_REMEMBERED_STEPS = 10_000


@LOOPS.register_module()
class ResumableTrainLoop(EpochBasedTrainLoop):
    _epoch: int
    _iter: int
    skipped = 0  # Samples that the pipeline dropped in this epoch, on all processes.

    def start_at(self, epochs: int, steps: int, skipped: int) -> None:
        self._epoch, self.skipped = epochs, skipped if steps else 0
        self._iter = epochs * len(self.dataloader) + min(steps, len(self.dataloader))

    def run(self) -> nn.Module:
        try:
            return super().run()
        finally:
            self.runner.call_hook("after_train_or_error")

    def run_epoch(self) -> None:
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        steps = len(self.dataloader)
        done = self._iter - self._epoch * steps
        examples: list[str] = []
        optimiser = EvenAccumulation(self.runner.optim_wrapper, done, steps)
        with closing(load_batches(self.dataloader, done, self._seeds)) as batches:
            for step, batch in enumerate(batches, done):
                self._take_step(step, batch, optimiser)
                examples = [*examples, *batch.skipped][:3]
        self._report_skipped(examples)
        share_first(self.runner.model.buffers())  # So that all validate the model that is saved.
        for history in self.runner.message_hub.log_scalars.values():
            # By default it keeps a million values, and copies them all at each step.
            history.max_length = max(steps, _REMEMBERED_STEPS)
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1

    def _take_step(self, step: int, batch: Batch, optimiser: EvenAccumulation) -> None:
        # A detector's samples have no expressions; each counts as one.
        own = sum(len(x.get("expressions", [None])) for x in batch.data["data_samples"])
        counts = torch.tensor([own, 0 if batch.is_stand_in else own, len(batch.skipped)])
        all_reduce(counts)
        averaged, counted, skipped = counts.tolist()
        self.skipped += skipped
        optimiser.expect(averaged, counted, batch.is_stand_in)

        (seed,) = self._seeds(step, 1)
        seed_everything(seed)
        torch.manual_seed(seed)  # For a GPU's generator.
        place = {"batch_idx": step, "data_batch": batch.data}
        self.runner.call_hook("before_train_iter", **place)
        outputs = self.runner.model.train_step(batch.data, optim_wrapper=optimiser)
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
