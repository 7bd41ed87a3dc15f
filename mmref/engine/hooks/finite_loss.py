"""Stopping a run that has diverged."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import all_gather_object, all_reduce
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmref.utils.errors import MMRefError


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Stops every process at a loss that is not finite, before it can reach a checkpoint."""

    priority = "VERY_HIGH"

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        loss, total = outputs["loss"], outputs["loss"].detach().clone()
        all_reduce(total)
        if not total.isfinite():
            own = [] if loss.isfinite() else [x.get("img_path") for x in data_batch["data_samples"]]
            photos = ", ".join(str(path) for paths in all_gather_object(own) for path in paths)
            raise MMRefError(
                f"The loss is {total.item()} at step {runner.iter + 1}, on {photos}. "
                "Check their boxes, or lower optim_wrapper.optimizer.lr, and use --resume."
            )
