"""Gradients in which every expression weighs the same, whichever process and step has it."""

from typing import Any

import torch
from mmengine.optim import OptimWrapper
from torch import Tensor, nn


class EvenAccumulation:
    """Stands in for an optimiser wrapper for an epoch of `steps`, of which `done` are over.

    MMEngine averages the steps' means, so an expression in a small batch would count for more.
    Here the gradients are always the mean over all expressions since the last update. The epoch's
    last step updates too, so that its checkpoint leaves nothing pending.
    """

    def __init__(self, wrapper: OptimWrapper, done: int, steps: int) -> None:
        self.wrapper, self.pending, self.weight = wrapper, 0, 1.0
        # Given the model, it would repeat its remark on BatchNorm every epoch.
        wrapper.initialize_count_status(nn.Identity(), done, steps)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapper, name)

    def expect(self, averaged: int, counted: int, is_stand_in: bool) -> None:
        """The next loss is a mean over `averaged` expressions in all, of which `counted` count."""
        if self.pending and counted:
            weights = (x for group in self.wrapper.optimizer.param_groups for x in group["params"])
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            torch._foreach_mul_(gradients, self.pending / (self.pending + counted))
        self.pending += counted
        self.weight = 0.0 if is_stand_in else averaged / self.pending

    def update_params(self, loss: Tensor) -> None:
        self.wrapper.backward(loss * self.weight)
        if self.wrapper.should_update():
            if self.pending:
                self.wrapper.step()
            self.wrapper.zero_grad()
            self.pending = 0
