"""MMEngine's runner on any device, with a quiet terminal and one message for a wrong config."""

from typing import Any

import torch
from mmengine.logging import MMLogger
from mmengine.model import (
    MMDistributedDataParallel,
    convert_sync_batchnorm,
    is_model_wrapper,
    revert_sync_batchnorm,
)
from mmengine.runner import Runner
from torch import nn

from mmref.engine.console import ConsoleFilter
from mmref.engine.devices import choose_device
from mmref.engine.distributed import join_processes
from mmref.engine.optim.amp import wrapper_for
from mmref.engine.optim.schedule import follows_validation, in_steps
from mmref.utils.building import building


class BaseRunner(Runner):
    @property
    def bare_model(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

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
    def build_dataloader(dataloader: Any, *args: Any, **options: Any) -> Any:
        if isinstance(dataloader, dict) and not torch.cuda.is_available():
            dataloader = {**dataloader, "pin_memory": False}  # Or torch warns at every epoch.
        with building("data loader"):
            return Runner.build_dataloader(dataloader, *args, **options)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict):
            optim_wrapper = wrapper_for(self.device, optim_wrapper)
        with building("optimiser"):
            return super().build_optim_wrapper(optim_wrapper)

    def build_param_scheduler(self, scheduler: Any) -> Any:
        with building("param_scheduler"):
            return super().build_param_scheduler(self.schedule_in_steps(scheduler))

    def schedule_in_steps(self, scheduler: Any) -> list[dict]:
        """The config's schedulers, stretched by --epochs."""
        stretch = self.max_epochs / (self.cfg.get("schedule_epochs") or self.max_epochs)
        return [
            {"end": self.max_epochs if follows_validation(part) else self.max_iters}
            | in_steps(part, len(self.train_dataloader), stretch)
            for part in (scheduler if isinstance(scheduler, list) else [scheduler])
        ]

    def build_evaluator(self, evaluator: Any) -> Any:
        with building("evaluator"):
            return super().build_evaluator(evaluator)

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        """MMEngine's own drops the traceback of a hook's TypeError."""
        for hook in self.hooks:
            if hasattr(hook, fn_name):
                getattr(hook, fn_name)(self, **kwargs)
