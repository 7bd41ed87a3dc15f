"""Writes further expressions for each photo of a training batch."""

import re
from collections.abc import Mapping, Sequence
from random import Random

import numpy as np
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmref.models.base import Features
from mmref.models.rerank.generation.scene import Expression, Group, Scene
from mmref.models.rerank.generation.teacher import Teacher
from mmref.models.rerank.generation.templates import TEMPLATES, command, gibberish
from mmref.models.rerank.owl_text import OwlTextEncoder
from mmref.utils.errors import MMRefError

_TRIES = 4
# In other scripts, two such texts together could have more tokens than the tower reads.
_SHORT_TEXT = re.compile(r"(?=[ -~]{1,80}$)\W*(\w+\W+){0,11}\w+\W*")


@MODELS.register_module()
class ExpressionGenerator:
    """Teaches the kinds of expression that the data lacks, and keeps them in fine-tuning.

    Args:
        kinds: For each photo, the mean number to try of each kind: "phrase", which OWL-ViT labels,
            or a name in `templates.py`.
        commands: The share that are worded as commands.
    """

    def __init__(
        self, text_encoder: OwlTextEncoder, kinds: Mapping[str, float], commands: float = 0.1
    ) -> None:
        if unknown := sorted(kinds.keys() - {"phrase", *TEMPLATES}):
            raise MMRefError(
                f"There is no kind of expression {unknown[0]!r}. "
                f"Use phrase, {', '.join(TEMPLATES)}."
            )
        self.encoder, self.kinds, self.commands = text_encoder, dict(kinds), commands
        self._teacher: Teacher | None = None

    @torch.no_grad()
    def __call__(
        self, photos: Sequence[Features], samples: Sequence[DetDataSample], has_every_object: bool
    ) -> list[DetDataSample]:
        """For each photo a sample with at least one expression, and the objects that they mean."""
        rng = Random(int(torch.randint(2**62, ())))  # Torch's state is what checkpoints hold.
        scenes = _scenes(samples, has_every_object)
        counts = [{x: int(n + rng.random()) for x, n in self.kinds.items()} for _ in scenes]
        made = self._phrases(photos, scenes, [x.pop("phrase", 0) for x in counts], rng)
        for own, scene, count in zip(made, scenes, counts, strict=True):
            for kind in (kind for kind, number in count.items() for _ in range(number)):
                tries = (TEMPLATES[kind](scene, rng) for _ in range(_TRIES))
                if expression := next(filter(None, tries), None):
                    own.append(expression)
            own[:] = [command(x, rng) if rng.random() < self.commands else x for x in own]
            own += [command(x, rng) for x in scene.written if rng.random() < self.commands / 3]
            own += [] if own else [gibberish(scene, rng)]
        return list(map(_packed, made, scenes, samples))

    def _phrases(
        self, photos: Sequence[Features], scenes: list[Scene], counts: list[int], rng: Random
    ) -> list[list[Expression]]:
        if "embeddings" not in photos[0]:  # Training on boxes alone.
            return [[] for _ in scenes]
        teacher = self._teacher = self._teacher or Teacher(self.encoder, photos[0]["cells"].device)
        phrases = [
            teacher.look(x, y, rng, n) for x, y, n in zip(photos, scenes, counts, strict=True)
        ]
        rows = zip(photos, scenes, phrases, teacher.read(phrases), strict=True)
        return [teacher.answer(*row, rng) for row in rows]


def _scenes(samples: Sequence[DetDataSample], has_every_object: bool) -> list[Scene]:
    written, names = list(map(_written, samples)), []
    for sample in samples:
        categories = [name.lower().replace("_", " ") for name in sample.record.categories]
        is_named = has_every_object and all(map(_SHORT_TEXT.fullmatch, categories))
        names.append(categories if is_named else [])
    about = [
        [(x.text, own[x.targets[0]]) for x in texts if own]
        for texts, own in zip(written, names, strict=True)
    ]
    scenes = []
    for sample, own, texts, skipped in zip(samples, names, written, about, strict=True):
        rows = {name: tuple(row for row, x in enumerate(own) if x == name) for name in own}
        scene = Scene(
            boxes=sample.gt_instances.bboxes.cpu().numpy() / sample.placement.canvas_size[0],
            annotated=[Group(*group) for group in rows.items()],
            written=texts,
            elsewhere=[pair for pairs in about if pairs is not skipped for pair in pairs],
            missing=sorted({name for others in names for name in others if own} - set(own)),
        )
        scenes.append(scene)
    return scenes


def _written(sample: DetDataSample) -> list[Expression]:
    rows = zip(sample.expressions.texts, sample.expressions.targets.cpu().numpy(), strict=True)
    return [
        Expression(text.lower(), (int(targets.argmax()),))
        for text, targets in rows
        if targets.sum() == 1 and _SHORT_TEXT.fullmatch(text)
    ]


def _packed(expressions: list[Expression], scene: Scene, like: DetDataSample) -> DetDataSample:
    targets = np.zeros((len(expressions), len(scene.boxes)), bool)
    for row, expression in zip(targets, expressions, strict=True):
        row[list(expression.targets)] = True
    boxes = like.gt_instances.bboxes.new_tensor(scene.boxes * like.placement.canvas_size[0])
    sample = DetDataSample(metainfo={"img_path": like.img_path})
    sample.gt_instances = InstanceData(bboxes=boxes)
    sample.expressions = InstanceData(
        texts=[x.text for x in expressions], targets=torch.from_numpy(targets).to(boxes.device)
    )
    return sample
