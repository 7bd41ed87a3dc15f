"""A progress bar for training."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from tqdm import tqdm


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
