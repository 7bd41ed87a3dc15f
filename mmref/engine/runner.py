"""MMEngine's runner, with safe checkpoints and models that are completed from their data.

Configs select it with `runner_type`, so MMDetection's own tools use it too.
"""

import copy
import itertools
import json
import logging
import re
import warnings
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import broadcast, master_only
from mmengine.logging import MMLogger
from mmengine.model import (
    MMDistributedDataParallel,
    convert_sync_batchnorm,
    is_model_wrapper,
    revert_sync_batchnorm,
)
from mmengine.registry import RUNNERS  # The one that MMDetection's training script looks in.
from mmengine.runner import Runner
from torch import nn

import mmref.engine.hooks
import mmref.engine.loop
from mmref.core.errors import MMRefError
from mmref.core.files import staged
from mmref.core.folder import FORMAT_VERSION, Json, nested_dicts
from mmref.datasets.dataset import MissingSplitError, RecordDataset
from mmref.engine.checkpoints import list_checkpoints, read_checkpoint, write_checkpoint
from mmref.engine.config import building, bundled_configs, complete_loaders
from mmref.engine.devices import choose_device, join_processes
from mmref.engine.learned import inherit_learned, learn_from, learners
from mmref.engine.mixed_precision import wrapper_for
from mmref.engine.schedule import in_steps
from mmref.engine.stored import (
    MODEL_FOLDER,
    StoredModel,
    build_model,
    read_model,
    write_model_folder,
)
from mmref.engine.weights import load_exactly, start_from

_RUN_NUMBERS = itertools.count(1)
# What MMEngine says about its own internals, or once for every parameter.
_CHATTER = re.compile(
    r'"FileClient"|"HardDiskBackend"|^Exp name|^paramwise_options|is skipped since'
)


@RUNNERS.register_module()
class GroundingRunner(Runner):
    """Reads these further keys of a config: `data`, `device`, `init_model`, `schedule_epochs`."""

    _train_dataloader: Any
    _has_loaded: bool
    given_config: Config

    @classmethod
    def from_cfg(cls, cfg: Config) -> "GroundingRunner":
        completed = copy.deepcopy(cfg)
        complete_loaders(completed)
        # In one process, runs of the same name and second would share the first one's log.
        if (number := next(_RUN_NUMBERS)) > 1:
            name = cfg.get("experiment_name") or Path(cfg.filename or "run").stem
            completed.experiment_name = f"{name}_{number}"
        runner = super().from_cfg(completed)
        runner.given_config = cfg
        runner.console.removeFilter(_is_warning)
        return runner

    @property
    def bare_model(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

    @cached_property
    def data_digest(self) -> int:
        """Tells training data apart by its content, so that it may be moved."""
        dataset = self.train_dataloader.dataset
        digest = len(dataset)
        for record in dataset.records() if isinstance(dataset, RecordDataset) else ():
            digest = zlib.crc32(ascii((Path(record.image).name, record.texts)).encode(), digest)
        return digest

    def setup_env(self, env_cfg: dict) -> None:
        join_processes(self.launcher, self.cfg.get("device"), env_cfg.get("dist_cfg"))
        self.device = choose_device(self.cfg.get("device"))
        super().setup_env(env_cfg)

    def build_logger(self, log_level: int | str = "INFO", **options: Any) -> MMLogger:
        logger = super().build_logger("INFO" if log_level != "DEBUG" else log_level, **options)
        self.console = logger.handlers[0]
        if self.rank == 0:
            self.console.setLevel(log_level)
        # The environment, the config and the hooks fill pages; they go to the log file alone.
        self.console.addFilter(_is_warning)
        self.console.addFilter(lambda record: not _CHATTER.search(record.getMessage()))
        return logger

    def build_model(self, model: dict) -> nn.Module:
        self.resumed = self._find_checkpoint() if self._resume else None
        self.start: StoredModel | None = None
        if self.resumed:
            self.start = StoredModel.from_checkpoint(self.resumed[1], self.resumed[0])
        elif origin := self._load_from or self.cfg.get("init_model"):
            self.start = _read_start(origin)
        earlier = self.start.description.get("model", {}) if self.start else {}
        self.model_config = inherit_learned(model, earlier)
        is_complete = earlier and (self.resumed or self._load_from)
        if not is_complete and any(learners(model)):
            self.console.removeFilter(_is_warning)
            self._train_dataloader = self.build_dataloader(self._train_dataloader, self.seed)
            self.console.addFilter(_is_warning)
            records = list(self._train_dataloader.dataset.records())
            self.model_config = learn_from(self.model_config, records)
        return build_model(self.model_config)

    def _find_checkpoint(self) -> tuple[Path, dict] | None:
        """The one that the user named, or else the newest that is whole."""
        if self._load_from:
            return Path(self._load_from), _read_resumable(Path(self._load_from))
        faults = []
        for path in list_checkpoints(self.work_dir):
            try:
                return path, _read_resumable(path)
            except MMRefError as error:
                self.logger.warning(f"Skipping a checkpoint: {error}")
                faults.append(error)
        if faults or Path(self.work_dir, MODEL_FOLDER).exists():
            raise MMRefError(
                f"{self.work_dir} holds a run but no whole checkpoint to resume it from. "
                "Choose another --work-dir to start again."
            )
        return None

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        model = model.to(self.device)
        if not self.distributed:
            return revert_sync_batchnorm(model)
        if self.device.type != "cpu" and model_wrapper_cfg:
            return super().wrap_model(model_wrapper_cfg, model)
        if self.cfg.get("sync_bn"):
            model = convert_sync_batchnorm(model, self.cfg.sync_bn)
        return MMDistributedDataParallel(
            module=model,
            device_ids=None if self.device.type == "cpu" else [self.device],
            broadcast_buffers=False,
            find_unused_parameters=self.cfg.get("find_unused_parameters", False),
        )

    @staticmethod
    def build_dataloader(*args: Any, **options: Any) -> Any:
        with building("data loader"):
            return Runner.build_dataloader(*args, **options)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict):
            optim_wrapper = wrapper_for(self.device, optim_wrapper)
        with building("optimiser"):
            return super().build_optim_wrapper(optim_wrapper)

    def build_param_scheduler(self, scheduler: Any) -> Any:
        stretch = self.max_epochs / (self.cfg.get("schedule_epochs") or self.max_epochs)
        parts = scheduler if isinstance(scheduler, list) else [scheduler]
        steps = len(self.train_dataloader)
        return super().build_param_scheduler([in_steps(part, steps, stretch) for part in parts])

    def build_val_loop(self, loop: Any) -> Any:
        try:
            return super().build_val_loop(loop)
        except MissingSplitError as error:
            self.logger.warning(f"Training without validation. {error}")
            return None

    def train(self) -> nn.Module:
        model_folder = Path(self.work_dir, MODEL_FOLDER)
        is_its_own = self._resume and (
            not self._load_from
            or Path(self._load_from).resolve().is_relative_to(Path(self.work_dir).resolve())
        )
        if not is_its_own and (list_checkpoints(self.work_dir) or model_folder.exists()):
            raise MMRefError(
                f"{self.work_dir} already holds a run. Continue it with a bare --resume, or choose "
                "another --work-dir."
            )
        self._save_config()
        model = super().train()
        if self.rank == 0:
            snapshot = self._snapshot()
            write_model_folder(model_folder, snapshot["mmref"], snapshot["state_dict"])
            self.logger.info(f"The model is in {model_folder}")
        return model

    def dump_config(self) -> None:
        """MMEngine calls this before it is known whether the run may use the work directory."""

    @master_only
    def _save_config(self) -> None:
        path = Path(self.work_dir, Path(self.cfg.filename or "config.py").name)
        if path.resolve() != Path(self.cfg.filename or "").resolve():
            with staged(path) as draft:
                self.given_config.dump(draft)

    def _init_model_weights(self) -> None:
        if self.resumed:
            return
        if self.start:
            start_from(self.bare_model, self.start.weights, self.start.source)
        else:
            self.bare_model.init_weights()
        for value in self.bare_model.state_dict().values():
            shared = value.contiguous()
            broadcast(shared)
            value.copy_(shared)
        self._has_loaded, self.start = True, None

    def load_or_resume(self) -> None:
        if self._has_loaded or self.start is None:
            return
        checkpoint = self.resumed[1] if self.resumed else {"state_dict": self.start.weights}
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        load_exactly(self.bare_model, checkpoint["state_dict"], self.start.source)
        if self.resumed:
            self._restore_progress(checkpoint)
            self.logger.info(f"Resumed from {self.start.source} at step {self.iter}.")
        self._has_loaded, self.start, self.resumed = True, None, None

    def _restore_progress(self, checkpoint: dict) -> None:
        """The optimiser's moments are stored; its settings and the schedule are the config's."""
        meta = checkpoint["meta"]
        if meta["data_digest"] != self.data_digest:
            data = checkpoint["mmref"]["data"] or {}
            raise MMRefError(
                f"This run was trained on other data ({data.get('path', data.get('type'))}). "
                "Give the same --data as before, or fine-tune with --init in another --work-dir."
            )
        if meta["max_iters"] != self.max_iters:
            self.logger.warning(
                f"The run was {meta['max_iters']:,} steps long, and is now {self.max_iters:,}."
            )
        self.train_loop.start_at(meta["epoch"], meta["step"])
        groups = self.optim_wrapper.optimizer.state_dict()["param_groups"]
        current = self.optim_wrapper.state_dict()
        stored = {key: checkpoint["optimizer"].get(key, value) for key, value in current.items()}
        self.optim_wrapper.load_state_dict({**stored, "param_groups": groups})
        with warnings.catch_warnings(action="ignore"):  # About stepping before the optimiser.
            for _ in range(self.iter):
                for scheduler in self.param_schedulers or ():
                    scheduler.step()

    def describe(self) -> Json:
        """What a stored model needs beside its weights, and how it was to be tested."""
        description = {
            "format_version": FORMAT_VERSION,
            "mmref_version": mmref.__version__,
            "model": self.model_config,
            "classes": self.train_dataloader.dataset.metainfo.get("classes", ()),
            "data": self.cfg.get("data"),
        }
        description = json.loads(json.dumps(description, default=str))
        for _, part in nested_dicts(description["model"]):
            part.pop("init_cfg", None)  # It only says how training started.
        return description

    def _snapshot(self, **rest: Any) -> dict:
        weights = dict(self.bare_model.state_dict())
        checkpoint = {"mmref": self.describe(), "state_dict": weights, **rest}
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)  # EMA swaps its weights in.
        return checkpoint

    @master_only
    def save_checkpoint(
        self, out_dir: str, filename: str, meta: dict | None = None, **options: Any
    ) -> None:
        steps = meta["iter"] if meta and "iter" in meta else self.iter
        epoch, step = divmod(steps, len(self.train_dataloader))
        training = {"meta": {"epoch": epoch, "step": step, "iter": steps, "seed": self.seed}}
        training["meta"] |= {"max_iters": self.max_iters, "data_digest": self.data_digest}
        if options.get("save_optimizer", True):
            training["optimizer"] = self.optim_wrapper.state_dict()
            del training["optimizer"]["param_groups"]
        write_checkpoint(self._snapshot(**training), Path(out_dir, filename))


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING


def _read_resumable(path: Path) -> dict:
    checkpoint = read_checkpoint(path)
    if not {"mmref", "meta", "optimizer"} <= checkpoint.keys():
        raise MMRefError(f"{path} has no training state to resume. Fine-tune from it with --init.")
    return checkpoint


def _read_start(origin: str) -> StoredModel:
    if not Path(origin).exists() and Path(origin).name in bundled_configs():
        raise MMRefError(
            f"Training starts from {origin}, which does not exist. Make it with `mmref train "
            f"{Path(origin).name}`, or name another model with --init."
        )
    return read_model(origin)
