"""The training state that a checkpoint holds: taking it, finding it again, and putting it back."""

import zlib
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.dist import all_gather_object
from mmengine.hooks import EMAHook
from mmengine.runner import IterBasedTrainLoop, Runner, find_latest_checkpoint

from mmref.checkpoint.checkpoints import list_checkpoints, read_checkpoint
from mmref.datasets.dataset import records_of
from mmref.engine.loops import ResumableTrainLoop
from mmref.engine.work_dir import STOCK_POINTER, holds_a_run
from mmref.utils.errors import MMRefError

_PROGRESS = ("epoch", "step", "iter", "seed", "max_iters")


class Resumed(NamedTuple):
    checkpoint: dict
    path: Path


def find_checkpoint(runner: Runner, named: Path | None) -> Resumed | None:
    """The one that the user named, or else the newest that is whole."""
    found = _read_resumable(named) if named else _newest_whole(runner)
    if len(set(all_gather_object(found and found.checkpoint["meta"]["iter"]))) > 1:
        raise MMRefError(
            f"The processes find different checkpoints in {runner.work_dir}. Put the work "
            "directory on a disk that all the machines share."
        )
    return found


def _newest_whole(runner: Runner) -> Resumed | None:
    paths = list_checkpoints(runner.work_dir)
    if not paths and Path(runner.work_dir, STOCK_POINTER).is_file():
        paths = [Path(find_latest_checkpoint(runner.work_dir))]
    for path in paths:
        try:
            return _read_resumable(path)
        except MMRefError as error:
            runner.logger.warning(f"Skipping a checkpoint: {error}")
    if holds_a_run(Path(runner.work_dir)):
        raise MMRefError(
            f"{runner.work_dir} holds a run but no whole checkpoint to resume it from. "
            "Choose another --work-dir to start again."
        )
    return None


def _read_resumable(path: Path) -> Resumed:
    checkpoint = read_checkpoint(path)
    parts = [checkpoint.get(key) for key in ("mmref", "meta", "optimizer")]
    if not all(isinstance(part, dict) for part in parts) or not all(
        isinstance(checkpoint["meta"].get(key), int) for key in (*_PROGRESS, "data_digest")
    ):
        raise MMRefError(f"{path} has no training state to resume. Fine-tune from it with --init.")
    return Resumed(checkpoint, path)


def digest_data(dataset: Any) -> dict[str, int]:
    """Tells training data apart by its annotations, so that it may be moved, or a photo mended."""
    texts = boxes = len(dataset)
    for record in records_of(dataset):
        texts = zlib.crc32(ascii((Path(record.image).name, record.texts)).encode(), texts)
        labels = record.boxes.astype("<f4").tobytes() + record.targets.tobytes()
        boxes = zlib.crc32(labels + ascii(record.categories).encode(), boxes)
    return {"data_digest": texts, "boxes_digest": boxes}


def _has_the_same_data(runner: Runner, checkpoint: dict) -> bool:
    meta, dataset = checkpoint["meta"], runner.train_dataloader.dataset
    if all(meta.get(key, digest) == digest for key, digest in runner.data_digests.items()):
        return True
    # The first release wrote no `boxes_digest`, and drew other samples from some files.
    if "boxes_digest" in meta or not getattr(dataset, "differs_from_first_release", False):
        return False
    is_same_file = checkpoint["mmref"].get("data") == runner.describe()["data"]
    if is_same_file:
        runner.logger.warning("This release reads the run's data otherwise, and goes on with that.")
    return is_same_file


def _digest_optimiser(runner: Runner) -> int:
    """Moments fit only the same kind of optimiser, over the same weights in the same order."""
    optimiser = runner.optim_wrapper.optimizer
    names = {weight: name for name, weight in runner.bare_model.named_parameters()}
    order = [names.get(weight) for group in optimiser.param_groups for weight in group["params"]]
    return zlib.crc32(ascii((type(optimiser).__name__, order)).encode())


def training_state(runner: Runner, steps: int, with_optimiser: bool) -> dict:
    """For a run that has taken `steps`. The optimiser's settings and schedule are the config's."""
    epoch, step = divmod(steps, len(runner.train_dataloader))
    progress = epoch, step, steps, int(runner.seed), runner.max_iters
    notes = runner.message_hub.runtime_info
    meta = {
        **dict(zip(_PROGRESS, progress, strict=True)),
        **runner.data_digests,
        "epoch_steps": len(runner.train_dataloader),
        "skipped": getattr(runner.train_loop, "skipped", 0),
        "optimizer_digest": _digest_optimiser(runner),
        "best": {key: float(x) for key, x in notes.items() if key.startswith("best_score")},
        "keep_ckpt_ids": notes.get("keep_ckpt_ids", []),
        "monitored": runner.monitored,
    }
    if not with_optimiser:
        return {"meta": meta}
    state = runner.optim_wrapper.state_dict()
    return {"meta": meta, "optimizer": _what_it_learned(state)}


def _what_it_learned(state: dict) -> dict:
    return {key: state[key] for key in ("state", "loss_scaler") if state.get(key)}


def trained_weights(runner: Runner, checkpoint: dict) -> dict:
    """With an EMA, `state_dict` is the average, which its hook swaps out if there still is one."""
    if "ema_state_dict" not in checkpoint or any(isinstance(x, EMAHook) for x in runner.hooks):
        return checkpoint["state_dict"]
    runner.logger.warning("The config no longer has an EMA, so the run's average is dropped.")
    return {key: checkpoint["ema_state_dict"][f"module.{key}"] for key in checkpoint["state_dict"]}


def restore_progress(runner: Runner, checkpoint: dict) -> None:
    meta = checkpoint["meta"]
    if not _has_the_same_data(runner, checkpoint):
        data = checkpoint["mmref"].get("data") or {}
        raise MMRefError(
            f"This run was trained on other data ({data.get('path', data.get('type'))}). "
            "Give the same --data as before, with the same texts and boxes, or fine-tune with "
            "--init in another --work-dir."
        )
    if meta["max_iters"] != runner.max_iters:
        runner.logger.warning(
            f"The run was {meta['max_iters']:,} steps long, and is now {runner.max_iters:,}."
        )
    _move_loop(runner.train_loop, meta)
    for name, score in meta.get("best", {}).items():  # For a stock checkpoint hook, as is the next.
        runner.message_hub.update_info(f"best_score{name.removeprefix('best_score')}", score)
    runner.message_hub.update_info("keep_ckpt_ids", list(map(int, meta.get("keep_ckpt_ids", ()))))
    digest = _digest_optimiser(runner)
    if meta.get("optimizer_digest", digest) == digest:
        wrapper = runner.optim_wrapper
        wrapper.load_state_dict(wrapper.state_dict() | _fitting(checkpoint, wrapper.state_dict()))
    else:
        runner.logger.warning(
            "The optimiser, or which weights it trains, has changed, so its moments start afresh."
        )
    runner.monitored = dict(meta.get("monitored", {}))
    _replay_schedule(runner)


def _move_loop(loop: Any, meta: dict) -> None:
    steps = len(loop.dataloader)
    if isinstance(loop, IterBasedTrainLoop):
        loop._iter = meta["iter"]
        return
    loop._epoch, loop._iter = meta["epoch"], meta["epoch"] * steps
    if isinstance(loop, ResumableTrainLoop):  # A stock loop starts its epoch again.
        # With another batch size or number of processes, the same share of the epoch is done.
        done = min(steps, meta["step"] * steps // (meta.get("epoch_steps") or steps))
        loop._iter, loop.skipped = loop._iter + done, meta.get("skipped", 0) if done else 0


def _replay_schedule(runner: Runner) -> None:
    """No scheduler's state is stored, so that the current config's schedule applies."""
    steps = len(runner.train_dataloader)
    for done in range(1, min(runner.iter, runner.max_iters) + 1):
        ends_epoch = done % steps == 0 and done <= runner.epoch * steps
        for scheduler in runner.param_schedulers or ():
            if ends_epoch or not scheduler.by_epoch:
                scheduler.step()
            if getattr(scheduler, "monitor", None) in runner.monitored.get(done, ()):
                scheduler.step(runner.monitored[done])


def _fitting(checkpoint: dict, current: dict) -> dict:
    """A loss scale is of use only while the run keeps to mixed precision."""
    learned = _what_it_learned(checkpoint["optimizer"])
    return {key: value for key, value in learned.items() if key in current}
