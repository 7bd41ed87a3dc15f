"""Frozen pretrained networks, which a stored model names instead of holding."""

from torch import nn


class Tower(nn.Module):
    """Never trained, and left out of the model's weights if it can be loaded by name again."""

    is_tower = True

    def freeze(self, is_named: bool) -> None:
        self.requires_grad_(False).eval()
        if is_named:
            self.register_state_dict_post_hook(_leave_out)
            self.register_load_state_dict_pre_hook(_put_back)

    def train(self, mode: bool = True) -> "Tower":
        return super().train(False)


def _leave_out(tower: nn.Module, weights: dict, prefix: str, *rest: object) -> None:
    for key in [key for key in weights if key.startswith(prefix)]:
        del weights[key]


def _put_back(tower: nn.Module, weights: dict, prefix: str, *rest: object) -> None:
    for name, part in tower.named_children():
        weights.update(part.state_dict(prefix=f"{prefix}{name}."))
