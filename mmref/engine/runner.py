"""MMEngine's runner, with safe checkpoints and models that are completed from their data.

Configs select it with `runner_type`, so MMDetection's own tools use it too.
"""

import copy
import itertools
import json
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import master_only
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
from mmref.checkpoint.allow_list import trust_sources_of
from mmref.checkpoint.checkpoints import write_checkpoint
from mmref.checkpoint.description import FORMAT_VERSION
from mmref.checkpoint.inheritance import inherit_learned
from mmref.checkpoint.memory_limit import MemoryLimit
from mmref.checkpoint.model_folder import (
    MODEL_FOLDER,
    StoredModel,
    build_model,
    finish_work_dir,
    read_model,
)
from mmref.checkpoint.remote import local_copy
from mmref.checkpoint.weights import load_exactly, start_from
from mmref.config.bundled import bundled_configs
from mmref.config.data_sets import complete_loaders, training_data
from mmref.config.data_values import learn_from, learners
from mmref.datasets.dataset import MissingSplitError, records_of
from mmref.datasets.loader.data_loader import SignalProofLoader
from mmref.datasets.training_photos import TrainingPhotos
from mmref.engine import resume
from mmref.engine.console import ConsoleFilter
from mmref.engine.devices import choose_device
from mmref.engine.distributed import join_processes, share_first
from mmref.engine.loops import ResumableTrainLoop
from mmref.engine.optim.amp import wrapper_for
from mmref.engine.optim.schedule import in_steps
from mmref.engine.stock_scripts import mend_command_line
from mmref.engine.work_dir import claimed
from mmref.evaluation.loop import plain_pipeline
from mmref.utils.building import building
from mmref.utils.errors import MMRefError
from mmref.utils.files import staged
from mmref.utils.nested import Json, nested_dicts

_RUN_NUMBERS = itertools.count(1)
_STOCK_HOOKS = ("runtime_info", "timer", "sampler_seed", "logger", "param_scheduler", "checkpoint")


@RUNNERS.register_module()
class GroundingRunner(Runner):
    """Reads these further keys of a config: `data`, `device`, `init_model`, `schedule_epochs`."""

    _train_dataloader: Any
    _val_dataloader: Any
    _test_dataloader: Any
    _has_loaded: bool
    given_config: Config
    is_fine_tuning = False  # It starts from a whole model, and is not resumed.

    @classmethod
    def from_cfg(cls, cfg: Config) -> "GroundingRunner":
        mend_command_line(cfg)
        completed = copy.deepcopy(cfg)
        complete_loaders(completed)
        # In one process, runs of the same name and second would share the first one's log.
        if (number := next(_RUN_NUMBERS)) > 1:
            name = cfg.get("experiment_name") or Path(cfg.filename or "run").stem
            completed.experiment_name = f"{name}_{number}"
        runner = super().from_cfg(completed)
        runner.given_config, runner.console.is_quiet = cfg, False
        return runner

    @property
    def bare_model(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

    @cached_property
    def data_digests(self) -> dict[str, int]:
        return resume.digest_data(self.train_dataloader.dataset)

    def setup_env(self, env_cfg: dict) -> None:
        join_processes(self.launcher, self.cfg.get("device"), env_cfg.get("dist_cfg"))
        self.device = choose_device(self.cfg.get("device"))
        super().setup_env(env_cfg)

    def build_logger(self, log_level: int | str = "INFO", **options: Any) -> MMLogger:
        logger = super().build_logger("INFO" if log_level != "DEBUG" else log_level, **options)
        self.console = ConsoleFilter()
        logger.handlers[0].addFilter(self.console)
        for file in logger.handlers[1:]:  # On a full disk, the next save gives one clear error.
            file.handleError = lambda record: None
        if self.rank == 0:
            logger.handlers[0].setLevel(log_level)
        return logger

    def build_visualizer(self, visualizer: Any = None) -> Any:
        with building("visualizer"):
            built = super().build_visualizer(visualizer)
            for backend in built._vis_backends.values():
                backend.experiment  # noqa: B018 (It imports its library on first use.)
            return built

    def register_hooks(self, *hooks: Any) -> None:
        with building("list of hooks"):
            super().register_hooks(*hooks)

    def register_default_hooks(self, hooks: dict | None = None) -> None:
        """MMEngine lets None switch off only its own."""
        given = (hooks or {}).items()
        super().register_default_hooks({k: x for k, x in given if x or k in _STOCK_HOOKS})

    def build_model(self, model: dict) -> nn.Module:
        trust_sources_of(model)
        self._read_start()
        self.starting_photos = TrainingPhotos.of(self.start.description if self.start else {})
        self.training_photos = self.starting_photos
        earlier = (self.start.description.get("model") if self.start else None) or {}
        self.model_config = inherit_learned(model, earlier)
        is_complete = earlier and (self.resumed or self._load_from)
        if not is_complete and any(learners(self.model_config)):
            self.console.is_quiet = False
            self._train_dataloader = self.build_dataloader(self._train_dataloader, self.seed)
            self.console.is_quiet = True
            records = list(records_of(self._train_dataloader.dataset))
            self.model_config = learn_from(self.model_config, records)
        stored = self.start.weights.values() if self.start else ()
        with MemoryLimit(stored, has_more=True) if earlier else nullcontext():
            return build_model(self.model_config)

    def _read_start(self) -> None:
        """Find the checkpoint to resume, or else the model to start from, if there is either."""
        named = Path(local_copy(self._load_from)) if self._load_from else None
        self.resumed = resume.find_checkpoint(self, named) if self._resume else None
        self.start: StoredModel | None = None
        if self.resumed:
            self.start = StoredModel.from_checkpoint(*self.resumed)
            if self._randomness_cfg.get("seed") is None:
                seed = self.resumed.checkpoint["meta"]["seed"]
                self.set_randomness(**{**self._randomness_cfg, "seed": seed})
        elif origin := self._load_from or self.cfg.get("init_model"):
            if not Path(origin).exists() and Path(origin).name in bundled_configs():
                raise MMRefError(
                    f"Training starts from {origin}, which does not exist. Make it with `mmref "
                    f"train {Path(origin).name}`, or name another model with --init."
                )
            self.start = read_model(local_copy(str(origin)))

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
        return super().build_param_scheduler(self._schedule(scheduler, len(self.train_dataloader)))

    def _schedule(self, scheduler: Any, steps: int) -> list[dict]:
        stretch = self.max_epochs / (self.cfg.get("schedule_epochs") or self.max_epochs)
        parts = scheduler if isinstance(scheduler, list) else [scheduler]
        end = {"end": steps * self.max_epochs}
        return [end | in_steps(part, steps, stretch) for part in parts]

    def build_trial(self, steps: int) -> tuple[Any, list]:
        """A new optimiser and schedulers like the run's own, for epochs of `steps`."""
        optimiser = self.build_optim_wrapper(copy.deepcopy(self.cfg.optim_wrapper))
        schedule = self._schedule(self.cfg.get("param_scheduler") or [], steps)
        self.scale_lr(optimiser, self.auto_scale_lr)
        return optimiser, self._build_param_scheduler(schedule, optimiser)

    def test_pipeline(self) -> list:
        """The steps that show a photo as prediction does."""
        loader = self.cfg.get("val_dataloader") or self.cfg.get("test_dataloader")
        return (loader and loader.dataset.get("pipeline")) or plain_pipeline(self.bare_model.frame)

    def build_train_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict) and loop.get("type") == "EpochBasedTrainLoop":
            loop = {**loop, "type": ResumableTrainLoop}
        with building("train_cfg"):
            loop = super().build_train_loop(loop)
        if not isinstance(loop, ResumableTrainLoop):
            raise MMRefError(
                f"A run with {type(loop).__name__} could not be resumed. Set train_cfg to "
                "dict(type='ResumableTrainLoop', max_epochs=N)."
            )
        self.training_photos = self.training_photos.including(records_of(loop.dataloader.dataset))
        return loop

    def build_val_loop(self, loop: Any) -> Any:
        try:
            self._val_dataloader = self._without_training_photos(self._val_dataloader)
            loop = super().build_val_loop(loop)
        except MissingSplitError as error:
            self.logger.warning(f"Training without validation. {error}")
            return None
        loop.dataloader = SignalProofLoader.like(loop.dataloader)
        return loop

    def build_test_loop(self, loop: Any) -> Any:
        self._test_dataloader = self._without_training_photos(self._test_dataloader)
        return super().build_test_loop(loop)

    def _without_training_photos(self, loader: Any) -> Any:
        return self.training_photos.left_out_of(loader, self.cfg.get("keep_training_photos"))

    def train(self) -> nn.Module:
        work_dir = Path(self.work_dir)
        is_its_own = self._resume and (
            not self._load_from
            or Path(self._load_from).resolve().is_relative_to(work_dir.resolve())
        )
        with claimed(work_dir, is_its_own):
            self._save_config()
            model = super().train()
            if self.rank == 0:
                snapshot = self._snapshot()
                finish_work_dir(work_dir, snapshot["mmref"], snapshot["state_dict"])
                self.logger.info(f"The model is in {work_dir / MODEL_FOLDER}")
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
            self.is_fine_tuning = start_from(self.bare_model, self.start.weights, self.start.source)
        else:
            self.bare_model.init_weights()
        share_first(self.bare_model.state_dict().values())
        self._has_loaded, self.start = True, None

    def load_or_resume(self) -> None:
        if self._has_loaded or self.start is None:
            return
        checkpoint = self.resumed.checkpoint if self.resumed else {"state_dict": self.start.weights}
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        load_exactly(self.bare_model, resume.trained_weights(self, checkpoint), self.start.source)
        if self.resumed:
            resume.restore_progress(self, checkpoint)
            self.logger.info(f"Resumed from {self.start.source} at step {self.iter}.")
        self._has_loaded, self.start, self.resumed = True, None, None

    def describe(self) -> Json:
        """What a stored model needs beside its weights, and how it was to be tested."""
        description = {
            "format_version": FORMAT_VERSION,
            "mmref_version": mmref.__version__,
            "model": self.model_config,
            "classes": self.train_dataloader.dataset.metainfo.get("classes", ()),
            "data": training_data(self.cfg),
            "training_photos": self.training_photos.packed(),
        }
        description = json.loads(json.dumps(description, default=str))
        for _, part in nested_dicts(description["model"]):
            part.pop("init_cfg", None)  # It only says how training started.
        return description

    def _snapshot(self, **rest: Any) -> dict:
        for name, weight in self.bare_model.named_parameters():
            # A gradient can overflow while its loss does not, and the next loss comes too late.
            if weight.requires_grad and not weight.isfinite().all():
                raise MMRefError(
                    f"{name} is no longer finite, so nothing was saved. Lower "
                    "optim_wrapper.optimizer.lr, and use --resume."
                )
        weights = dict(self.bare_model.state_dict())
        checkpoint = {"mmref": self.describe(), "state_dict": weights, **rest}
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)  # EMA swaps its weights in.
        return checkpoint

    @master_only
    def save_checkpoint(
        self, out_dir: str, filename: str, meta: dict | None = None, **options: Any
    ) -> None:
        steps = meta["iter"] if meta and "iter" in meta else self.iter
        training = resume.training_state(self, steps, options.get("save_optimizer", True))
        write_checkpoint(self._snapshot(**training), Path(out_dir, filename))
