"""The chain of steps that encodes one photo. torch and exports both follow it."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mmref.utils.errors import MMRefError

Values = dict[str, Any]  # Tensors in torch, and arrays in an export.


class PhotoStep(NamedTuple):
    """One link of the chain, which exports as the graph `name`.onnx.

    Attributes:
        run: Gives named values. Its parameters name those that it takes: `canvas` (H, W, 3),
            `window` (4,), the canvas's `size` (2,) as width and height, and any earlier output.
        detects: Whether it finds candidates, so that the data decides how many rows its outputs
            have. The chain stops if they have none. Given candidates replace all such steps.
    """

    name: str
    run: Callable[..., Values]
    detects: bool = False

    def inputs(self, known: Values) -> Values:
        """Those of the `known` values that `run` takes: all of them, if it has `**values`."""
        parameters = inspect.signature(self.run).parameters
        if any(x.kind is x.VAR_KEYWORD for x in parameters.values()):
            return known
        if missing := [name for name in parameters if name not in known]:
            raise MMRefError(
                f"The step {self.name!r} takes {missing}, which no step before it gave. "
                f"It can take {list(known)}."
            )
        return {name: known[name] for name in parameters}


def check_step_names(steps: Sequence[PhotoStep]) -> None:
    """They become the names of files."""
    names = [step.name for step in steps]
    files = {name for name in names if name.isidentifier()} - {"text", "match", "explain"}
    if names[:1] != ["photo"] or len(files) < len(names):
        raise MMRefError(
            f"A photo's steps cannot be named {names}. Name the first 'photo', and each other "
            "with an identifier of its own that is not 'text', 'match' or 'explain'."
        )


def run_photo_steps(steps: Sequence[PhotoStep], known: Values, takes_candidates: bool) -> Values:
    """The last step's outputs, or nothing for a photo with no candidate.

    Args:
        known: `canvas`, `window` and `size`; and `boxes`, `labels` and `scores`, if given.
    """
    if "boxes" in known:
        if not len(known["boxes"]):
            return {}
        steps = [step for step in steps if not step.detects]
    elif takes_candidates and not any(step.detects for step in steps):
        raise MMRefError(
            "This model has no detector, or one that was never trained. Give it candidates "
            "(--candidates gt, or a detections file), or train it again with --init DETECTOR."
        )
    for step in steps:
        outputs = step.run(**step.inputs(known))
        if step.detects and not all(map(len, outputs.values())):
            return {}
        known = known | outputs
    return outputs
