"""All that stands between mmref and the unmaintained parts of the OpenMMLab stack.

mmcv's compiled operators no longer build on current torch, and MMDetection does not import
without them. Importing this module puts a stand-in in their place, unless they are installed.
"""

import importlib.machinery
import importlib.util
import pkgutil
import sys
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import mmengine.config.config
from torch import Tensor

from mmref.utils.errors import MMRefError
from mmref.utils.opencv import import_opencv

try:
    import torchvision
except RuntimeError as error:
    raise MMRefError(
        f"torchvision was built for another torch ({error}). Install the two together, from one "
        "source: pip install --force-reinstall torch torchvision"
    ) from error

import_opencv()

_OPERATORS = "mmcv._ext"


class _StandInOperators(types.ModuleType):
    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        corners = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
        return torchvision.ops.nms(corners, scores.float(), iou_threshold)

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*args: object, **kwargs: object) -> NoReturn:
            raise MMRefError(
                f"mmcv's compiled operator {name!r} is not in mmcv-lite. Choose a layer that does "
                "without it (for RoIAlign, set use_torchvision=True), or install compiled mmcv."
            )

        return refuse


if _OPERATORS not in sys.modules and importlib.util.find_spec(_OPERATORS) is None:
    sys.modules[_OPERATORS] = _StandInOperators(_OPERATORS)
    sys.modules[_OPERATORS].__spec__ = importlib.machinery.ModuleSpec(_OPERATORS, None)

# MMEngine calls this to build an optimiser, and Python 3.14 no longer has it.
vars(pkgutil).setdefault("find_loader", importlib.util.find_spec)


def _package_folder(package: str) -> str:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise MMRefError(f"The config needs the package {package}, which is not installed.")
    return str(Path(spec.origin).parent)


# For "mmdet::" in a config, MMEngine asks pkg_resources, which setuptools no longer has.
mmengine.config.config.is_installed = importlib.util.find_spec
mmengine.config.config.get_installed_path = _package_folder

# Their use of deprecated torch calls is nothing that a user can act on.
for _category in (FutureWarning, DeprecationWarning):
    warnings.filterwarnings("ignore", category=_category, module=r"mm(engine|cv|det)\.|torch\.jit")
# Schedules count steps, so they rightly move on while gradients accumulate, and to resume a run.
warnings.filterwarnings("ignore", r"Detected call of `scheduler\.step\(\)`", module=r"mmengine\.")
