"""What stock hooks and schedulers need of a validation."""

from numbers import Real
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook

from mmref.utils.errors import MMRefError


@HOOKS.register_module()
class ValidationHook(Hook):
    """Checks that the figures which a config monitors exist, and keeps those of its schedulers.

    A resumed run shows those to its schedulers again, so a lowered rate stays lowered.
    """

    priority = "VERY_HIGH"

    def before_run(self, runner: Any) -> None:
        if any(
            type(hook).__name__ == "DetVisualizationHook" and hook.draw for hook in runner.hooks
        ):
            raise MMRefError(
                "DetVisualizationHook draws classes, and cannot draw expressions. Leave its "
                "`draw` off, and use `mmref test --show-dir DIR`."
            )

    def after_val_epoch(self, runner: Any, metrics: Any = None) -> None:
        monitored = [x.monitor for x in runner.param_schedulers or () if hasattr(x, "monitor")]
        best = [key for hook in runner.hooks for key in getattr(hook, "save_best", None) or ()]
        figures = [key for key, value in metrics.items() if isinstance(value, Real)]
        if missing := {*monitored, *best} - {"auto", *figures}:
            raise MMRefError(
                f"The config monitors {min(missing)!r}, which validation does not give. "
                f"Choose from {', '.join(figures)}."
            )
        if monitored:
            runner.monitored[runner.iter] = {key: float(metrics[key]) for key in monitored}
