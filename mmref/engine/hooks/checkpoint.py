"""Checkpoints that a stop signal, a failure or a full disk cannot cost."""

import signal
import threading
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.dist import all_reduce, barrier, is_main_process
from mmengine.hooks import CheckpointHook, EMAHook
from mmengine.runner import Runner

from mmref.checkpoint.checkpoints import checkpoint_name, list_checkpoints, read_checkpoint
from mmref.datasets.loader.data_loader import STOP_SIGNALS
from mmref.utils.errors import MMRefError


@HOOKS.register_module()
class SafeCheckpointHook(CheckpointHook):
    """Removes old checkpoints only once the new one is whole, and saves on SIGTERM and Ctrl-C.

    It also saves when a run fails between two steps, as on a photo that cannot be read.
    While gradients are being accumulated, a save waits for the optimiser's step.
    """

    is_in_step = False  # If so, the weights may be half changed, or not finite.

    def before_train(self, runner: Runner) -> None:
        if self.out_dir not in (None, runner.work_dir):
            raise MMRefError("--resume would not look in a checkpoint `out_dir`. Use --work-dir.")
        super().before_train(runner)
        self.signal_number, self.is_due, self.is_validating = 0, False, False
        self.saved_steps = self.updated_steps = runner.iter
        for name in [x for x in runner.message_hub.runtime_info if x.startswith("best_score")]:
            runner.message_hub.pop_info(name)  # The best files are newer than the checkpoint.
        is_main_thread = threading.current_thread() is threading.main_thread()
        signals = STOP_SIGNALS if is_main_thread else ()
        self.handlers = {number: signal.signal(number, self._note_signal) for number in signals}
        for key in self.key_indicators if self.save_best else ():
            for path in self._best_files(key):  # They are the scores to beat after a resume.
                for name, score in read_checkpoint(path).get("meta", {}).get("best", {}).items():
                    if name == "best_score" or name.endswith(key):
                        runner.message_hub.update_info(name, score)

    def _note_signal(self, number: int, frame: object) -> None:
        self.signal_number = number

    def before_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self.is_in_step = True

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if not self.by_epoch:
            self.is_due |= self.every_n_train_iters(runner, self.interval, self.save_begin)
            self.is_due |= self.save_last and self.is_last_train_iter(runner)
        if runner.optim_wrapper.should_update():
            self.updated_steps = runner.iter + 1
            if self.is_due:
                runner.logger.info(f"Saving checkpoint at {runner.iter + 1} steps")
                self._save_checkpoint(runner)
            self._stop_if_signalled(runner, runner.iter + 1)
        self.is_in_step = False

    def before_val(self, runner: Runner) -> None:
        self.is_validating = True

    def after_val(self, runner: Runner) -> None:
        self.is_validating = False

    def before_failing(self, runner: Runner) -> None:
        has_begun = hasattr(self, "saved_steps")
        if not has_begun or self.is_in_step or self.saved_steps == self.updated_steps:
            return
        for hook in runner.hooks if self.is_validating else ():
            if isinstance(hook, EMAHook):
                hook.after_val_epoch(runner)  # It gives the model its own weights back.
        self._save_checkpoint_with_step(runner, 0, {"iter": self.updated_steps})
        runner.logger.warning("Saved a checkpoint. Mend the error below, and add --resume.")

    def after_val_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        # No save is made from here, since an EMA's weights are in the model.
        if getattr(self, "saved_steps", None) == runner.iter:
            self._stop_if_signalled(runner, runner.iter)

    def after_train(self, runner: Runner) -> None:
        self._stop_if_signalled(runner, runner.iter)
        super().after_train(runner)

    def after_train_or_error(self, runner: Runner) -> None:
        for number, handler in getattr(self, "handlers", {}).items():
            signal.signal(number, handler)

    def _stop_if_signalled(self, runner: Runner, steps: int) -> None:
        number = torch.tensor(self.signal_number)
        all_reduce(number, op="max")  # All processes must stop at the same step.
        if number:
            if steps != self.saved_steps:
                self._save_checkpoint_with_step(runner, 0, {"iter": steps})
            runner.logger.warning(
                "Stopped with a checkpoint saved. To continue, add --resume to the command."
            )
            barrier()
            runner.visualizer.close()
            raise SystemExit(128 + int(number))

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        self.is_due, self.saved_steps = False, meta["iter"]
        if not is_main_process():
            return
        name = checkpoint_name(*divmod(meta["iter"], len(runner.train_dataloader)))
        runner.save_checkpoint(self.out_dir, name, meta=meta)
        if self.max_keep_ckpts > 0:
            saved = list_checkpoints(self.out_dir)
            for old in saved[saved.index(Path(self.out_dir, name)) + self.max_keep_ckpts :]:
                old.unlink()

    def _save_best_checkpoint(self, runner: Runner, metrics: dict) -> None:
        if not self.save_best:
            return
        # MMEngine removes the best that it knows of before it writes a better one.
        self.best_ckpt_path = None
        self.best_ckpt_path_dict = dict.fromkeys(self.key_indicators)
        super()._save_best_checkpoint(runner, metrics)
        for key in self.key_indicators if is_main_process() else ():
            for old in self._best_files(key)[:-1]:
                old.unlink()

    def _best_files(self, key: str) -> list[Path]:
        """Oldest first."""
        name = "*" if key == "auto" else key.replace("/", "_")
        files = Path(self.out_dir).glob(f"best_{name}_{self.filename_tmpl.format('*')}")
        return sorted(files, key=lambda path: (len(path.name), path.name))
