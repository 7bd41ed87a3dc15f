"""Any timm model as a feature pyramid."""

import math
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmref.checkpoint import hub
from mmref.models.layers.tower import Tower
from mmref.structures.geometry import Frame
from mmref.structures.records import Record
from mmref.utils.errors import MMRefError, first_line

_FILE_SUFFIXES = (".safetensors", ".pth", ".bin")


def _has_fixed_size(name: str) -> bool:
    import timm

    return timm.is_model(name) and bool(timm.get_pretrained_cfg(name).fixed_input_size)


@MODELS.register_module()
class TimmTrunk(nn.Module):
    """Gives a map for each of `strides`: timm's deepest of that stride, or the nearest, resized.

    Args:
        name: An architecture of timm's, such as "dla34".
        pretrained: The weights that training starts from: a Hub name such as "timm/dla34.in1k",
            or a local folder or file.
        options: Further arguments for `timm.create_model`, such as `img_size`.
        levels: Which of timm's levels to give for the strides, such as blocks of a transformer.
        revision: Of `pretrained` on the Hub.
        frame: The model's. It sets the `img_size` of an architecture that needs one.
    """

    def __init__(
        self,
        name: str,
        pretrained: str | None = None,
        strides: Sequence[int] = (4, 8, 16, 32),
        options: dict | None = None,
        levels: Sequence[int] | None = None,
        revision: str | None = None,
        frame: Frame | None = None,
    ) -> None:
        super().__init__()
        self.name, self.pretrained, self.strides = name, pretrained, list(strides)
        self.options, self.revision = dict(options or {}), revision
        if frame and ("img_size" in self.options or _has_fixed_size(name)):
            self.options["img_size"] = frame.size
        levels = levels or self._nearest_levels()
        # Asking only for these drops the layers behind them, which would get no gradient.
        self.options["out_indices"] = indices = sorted(set(levels))
        self.network = self._create()
        self.sources = [indices.index(level) for level in levels]

    def _nearest_levels(self) -> list[int]:
        offered = self._create().feature_info.get_dicts()[::-1]
        return [
            min(offered, key=lambda level: abs(math.log2(level["reduction"] / stride)))["index"]
            for stride in self.strides
        ]

    def _create(self, **start: object) -> Any:
        import timm  # It takes a second to import, and other trunks do without it.

        if ":" in self.name or not timm.is_model(self.name):
            raise MMRefError(f"timm has no architecture {self.name!r}; see timm.list_models().")
        return timm.create_model(self.name, **self.options, features_only=True, **start)

    def init_weights(self) -> None:
        if self.pretrained is None:
            return
        file = self.pretrained
        if not file.endswith(_FILE_SUFFIXES):
            file = str(hub.weights_file(hub.fetch(file, self.revision, hub.WEIGHTS)))
        try:
            source = {"file": file, "custom_load": False}
            trained = self._create(pretrained=True, pretrained_cfg_overlay=source)
        except Exception as error:  # timm, safetensors and torch each raise their own kinds.
            raise MMRefError(
                f"Cannot load the weights {self.pretrained!r} into {self.name}: "
                f"{first_line(error)} Name weights of that architecture, or train with "
                "--from-scratch."
            ) from error
        self.network.load_state_dict(trained.state_dict())

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        maps = self.network(pixels)
        if getattr(self.network, "output_fmt", None) == "NHWC":
            maps = [level.permute(0, 3, 1, 2) for level in maps]
        pyramid = []
        for source, stride in zip(self.sources, self.strides, strict=True):
            level, size = maps[source], tuple(side // stride for side in pixels.shape[2:])
            fits = level.shape[2:] == size
            pyramid.append(level if fits else F.interpolate(level, size, mode="bilinear"))
        return tuple(pyramid)


@MODELS.register_module()
class FrozenTimmTrunk(TimmTrunk, Tower):
    """Never trained. A stored model holds the name `pretrained`, and loads the weights by it."""

    learned_fields = ("pretrained", "revision")  # What was trained on top fits only these weights.

    @staticmethod
    def learn(config: dict, records: Sequence[Record]) -> dict:
        if not (name := config.get("pretrained")) or name.endswith(_FILE_SUFFIXES):
            return {}
        return {"revision": hub.pinned_revision(name, config.get("revision"), hub.WEIGHTS)}

    def __init__(
        self, name: str, pretrained: str | None = None, frame: Frame | None = None, **options: Any
    ) -> None:
        super().__init__(name, pretrained, frame=frame, **options)
        super().init_weights()
        self.freeze(is_named=pretrained is not None)

    def init_weights(self) -> None:
        """They are loaded as it is built."""
