"""MMEngine's parameter schedulers, stretched to the run's length and counted in steps."""

from math import ceil

from mmdet.registry import PARAM_SCHEDULERS

_DURATIONS = ("T_max", "step_size", "total_steps")
_DURATION_LISTS = ("milestones", "periods")


def follows_validation(scheduler: dict) -> bool:
    """Whether it is of `ReduceOnPlateauLR`'s kind."""
    kind = scheduler["type"]
    kind = PARAM_SCHEDULERS.get(kind) if isinstance(kind, str) else kind
    return getattr(kind, "need_val_args", False)


def in_steps(scheduler: dict, steps_per_epoch: int, stretch: float) -> dict:
    """The config of the same scheduler, for a run `stretch` times as long as it was written for.

    Counting in steps lets a drop at epoch 60 of 80 fall halfway through an epoch of a short run.
    """
    steps = dict(scheduler)
    if follows_validation(steps):  # It steps at each validation, so it keeps to epochs.
        return steps | {key: ceil(steps[key] * stretch) for key in steps.keys() & {"begin", "end"}}
    by_epoch = steps.get("by_epoch", True) | steps.pop("convert_to_iter_based", False)
    factor = stretch * (steps_per_epoch if by_epoch else 1)
    steps["by_epoch"] = False
    steps["begin"] = round(steps.get("begin", 0) * factor)
    if "end" in steps:
        # MMEngine's linear warm-up divides by its length minus one.
        steps["end"] = max(steps["begin"] + 2, round(steps["end"] * factor))
    for key in steps.keys() & _DURATIONS:
        steps[key] = max(1, round(steps[key] * factor))
    for key in steps.keys() & _DURATION_LISTS:
        steps[key] = [max(1, round(value * factor)) for value in steps[key]]
    if "Exponential" in str(steps["type"]):
        steps["gamma"] **= 1 / factor
    return steps
