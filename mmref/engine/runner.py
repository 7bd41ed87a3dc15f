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
from mmengine.registry import RUNNERS  # The one that MMDetection's training script looks in.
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
from mmref.checkpoint.weights import Weights, load_exactly, start_from
from mmref.config.bundled import bundled_configs
from mmref.config.data_sets import complete_loaders, training_data
from mmref.config.data_values import learn_from, learners
from mmref.datasets.dataset import MissingSplitError, records_of
from mmref.datasets.loader.data_loader import SignalProofLoader
from mmref.datasets.loader.train_loader import refetch_skipped
from mmref.datasets.training_photos import TrainingPhotos
from mmref.engine import resume
from mmref.engine.base_runner import BaseRunner
from mmref.engine.distributed import share_first
from mmref.engine.work_dir import claimed
from mmref.evaluation.loop import plain_pipeline
from mmref.utils.building import building
from mmref.utils.errors import MMRefError
from mmref.utils.files import staged
from mmref.utils.nested import Json, nested_dicts

_RUN_NUMBERS = itertools.count(1)
_STOCK_HOOKS = ("runtime_info", "timer", "sampler_seed", "logger", "param_scheduler", "checkpoint")
_GUARDS = {"finite_loss": "FiniteLossHook", "blend": "BlendHook", "validation": "ValidationHook"}


@RUNNERS.register_module()
class GroundingRunner(BaseRunner):
    """Reads these further keys of a config: `data`, `device`, `init_model`, `schedule_epochs`."""

    _train_dataloader: Any
    _val_dataloader: Any
    _test_dataloader: Any
    _has_loaded: bool
    given_config: Config
    is_fine_tuning = False  # It starts from a whole model, and is not resumed.
    gains_sets = False  # It gives sets of objects, and the model that it starts from does not.
    drops_sets = False  # They made it worse, so the result is stored without them.

    @classmethod
    def from_cfg(cls, cfg: Config) -> "GroundingRunner":
        completed = copy.deepcopy(cfg)
        complete_loaders(completed)
        # In one process, runs of the same name and second would share the first one's log.
        if (number := next(_RUN_NUMBERS)) > 1:
            name = cfg.get("experiment_name") or Path(cfg.filename or "run").stem
            completed.experiment_name = f"{name}_{number}"
        runner = super().from_cfg(completed)
        runner.given_config, runner.console.is_quiet = cfg, False
        return runner

    @cached_property
    def monitored(self) -> dict[int, dict[str, float]]:
        """By step, the validation figures that schedulers have acted on."""
        return {}

    @cached_property
    def data_digests(self) -> dict[str, int]:
        return resume.digest_data(self.train_dataloader.dataset)

    def register_default_hooks(self, hooks: dict | None = None) -> None:
        """The guards hold whichever runtime a config builds on. None switches a hook off."""
        guards = {name: {"type": kind} for name, kind in _GUARDS.items()}
        given = {**guards, **(hooks or {})}.items()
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
        self.gains_sets = bool(self.model_config.get("finds_sets")) and not earlier.get(
            "finds_sets"
        )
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

    def test_pipeline(self) -> list:
        """The steps that show a photo as prediction does."""
        loader = self.cfg.get("val_dataloader") or self.cfg.get("test_dataloader")
        return (loader and loader.dataset.get("pipeline")) or plain_pipeline(self.bare_model.frame)

    def build_train_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict):
            self._train_dataloader = self.build_dataloader(self._train_dataloader, self.seed)
            refetch_skipped(self._train_dataloader.dataset)
        with building("train_cfg"):
            loop = super().build_train_loop(loop)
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
            try:
                model = super().train()
            except Exception:
                self.call_hook("before_failing")
                raise
            finally:
                self.call_hook("after_train_or_error")
            if self.rank == 0:
                finish_work_dir(work_dir, *self._result())
                self.logger.info(f"The model is in {work_dir / MODEL_FOLDER}")
        return model

    def _result(self) -> tuple[Json, Weights]:
        snapshot = self._snapshot()
        description, weights = snapshot["mmref"], snapshot["state_dict"]
        if self.drops_sets:
            del description["model"]["finds_sets"]
            parts = self.bare_model.set_parts
            weights = {key: x for key, x in weights.items() if not key.startswith(parts)}
        return description, weights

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
        self, out_dir: str, filename: str, *args: Any, meta: dict | None = None, **options: Any
    ) -> None:
        steps = meta["iter"] if meta and "iter" in meta else self.iter
        training = resume.training_state(self, steps, options.get("save_optimizer", True))
        write_checkpoint(self._snapshot(**training), Path(out_dir, filename))
