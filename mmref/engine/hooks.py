"""Hooks that keep a run safe, and a progress bar."""

import signal
import threading
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.dist import all_reduce, barrier, is_main_process
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner
from tqdm import tqdm

from mmref.core.errors import MMRefError
from mmref.engine.checkpoints import checkpoint_name, list_checkpoints


@HOOKS.register_module()
class SafeCheckpointHook(CheckpointHook):
    """Removes old checkpoints only once the new one is whole, and saves on SIGTERM and Ctrl-C."""

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self.signal_number = 0
        is_main_thread = threading.current_thread() is threading.main_thread()
        signals = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
        self.handlers = {number: signal.signal(number, self._note_signal) for number in signals}

    def _note_signal(self, number: int, frame: object) -> None:
        self.signal_number = number

    def after_train_iter(self, runner: Runner, batch_idx: int, *args: Any, **kwargs: Any) -> None:
        super().after_train_iter(runner, batch_idx, *args, **kwargs)
        number = torch.tensor(self.signal_number)
        all_reduce(number, op="max")  # All processes must stop at the same step.
        if number:
            self._save_checkpoint_with_step(runner, 0, {"iter": runner.iter + 1})
            runner.logger.warning(
                "Stopped with a checkpoint saved. To continue, add --resume to the command."
            )
            barrier()
            raise SystemExit(128 + int(number))

    def after_run(self, runner: Runner) -> None:
        for number, handler in getattr(self, "handlers", {}).items():
            signal.signal(number, handler)

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        if not is_main_process():
            return
        name = checkpoint_name(*divmod(meta["iter"], len(runner.train_dataloader)))
        runner.save_checkpoint(self.out_dir, name, meta=meta)
        if self.max_keep_ckpts > 0:
            saved = list_checkpoints(self.out_dir)
            for old in saved[saved.index(Path(self.out_dir, name)) + self.max_keep_ckpts :]:
                old.unlink()


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Stops the run at a loss that is not finite, before it can reach a checkpoint."""

    priority = "VERY_HIGH"

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if not torch.isfinite(outputs["loss"]):
            photos = ", ".join(str(sample.get("img_path")) for sample in data_batch["data_samples"])
            raise MMRefError(
                f"The loss is {outputs['loss'].item()} at step {runner.iter + 1}, on {photos}. "
                "Check their boxes, or lower optim_wrapper.optimizer.lr, and use --resume."
            )


@HOOKS.register_module()
class ProgressBarHook(Hook):
    def before_train(self, runner: Runner) -> None:
        self.bar = tqdm(
            desc="Training", total=runner.max_iters, initial=runner.iter, unit="step", mininterval=1
        )

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self.bar.set_postfix_str(f"loss {outputs['loss'].item():.2f}", refresh=False)
        self.bar.update()

    def after_train(self, runner: Runner) -> None:
        self.bar.close()
