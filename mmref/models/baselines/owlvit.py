"""OWL-ViT as transformers runs it, and a text-blind baseline on the same detector."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from mmdet.evaluation import get_classes
from mmdet.registry import MODELS
from torch import Tensor, nn
from torchvision.ops import box_area, box_convert

from mmref.checkpoint import hub
from mmref.models.base import Features, Grounder, unbind
from mmref.models.layers.pretrained import from_folder, load_network
from mmref.models.text.base import TextEncoder
from mmref.utils.errors import MMRefError


class _Tokenizer:
    """CLIP's, on the text as it is written, cut to the tower's length."""

    def __init__(self, clip: Any, length: int) -> None:
        self.clip, self.length = clip, length

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        rows = self.clip(
            list(texts), padding=True, truncation=True, max_length=self.length, return_tensors="np"
        )
        return rows["input_ids"], rows["attention_mask"].astype(bool)

    def pieces(self, text: str) -> list[str]:
        return self.clip.tokenize(text)

    def unknown_words(self, text: str) -> list[str]:
        return []

    def describe(self) -> NoReturn:
        raise MMRefError("A baseline can be tested, but not exported.")


@MODELS.register_module()
class OwlViTBaseline(Grounder):
    """Asks for the whole sentence as one query, and answers with its best box.

    Args:
        pretrained, revision: The model on the Hub, or a local folder.
    """

    needs_fp32 = True
    needs_checkpoint = False

    def __init__(
        self, frame: dict, pretrained: str = hub.OWLVIT, revision: str | None = None
    ) -> None:
        from transformers import CLIPTokenizer, OwlViTForObjectDetection
        from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

        mean, std = (255 * np.array([OPENAI_CLIP_MEAN, OPENAI_CLIP_STD])).tolist()
        super().__init__(frame, {"type": TextEncoder}, mean, std)
        folder = hub.fetch(pretrained, revision, hub.CONFIG, hub.TOKENIZER, hub.SAFETENSORS)
        self.detector = load_network(OwlViTForObjectDetection, folder)
        length = self.detector.config.text_config.max_position_embeddings
        self.text_encoder.tokenizer = _Tokenizer(from_folder(CLIPTokenizer, folder), length)
        side = self.detector.config.vision_config.image_size
        if (self.frame.size, self.frame.longest, self.frame.stretch) != (side, None, True):
            raise MMRefError(f"{pretrained} needs model.frame=dict(size={side}, stretch=True).")

    def encode_photos(
        self, canvases: Sequence[Tensor], windows: Tensor, candidates: Any = None
    ) -> list[Features]:
        grid = self.detector.image_embedder(self.normalise(canvases))[0]
        cells = grid.flatten(1, 2)
        boxes = box_convert(self.detector.box_predictor(cells, grid), "cxcywh", "xyxy")
        return unbind({"cells": cells, "boxes": boxes * self.frame.size})

    def encode_texts(self, tokens: Tensor, mask: Tensor) -> Features:
        clip = self.detector.owlvit
        states = clip.text_model(input_ids=tokens, attention_mask=mask)
        return {"queries": clip.text_projection(states.pooler_output)}

    def score(self, photo: Features, texts: Features) -> Tensor:
        return self.detector.class_predictor(photo["cells"][None], texts["queries"][None])[0][0].T

    def boxes(self, photo: Features, texts: Features, picks: Tensor) -> Tensor:
        return photo["boxes"][picks]

    def compute_loss(self, *batch: Any) -> NoReturn:
        raise MMRefError("A baseline can be tested, but not trained.")


@MODELS.register_module()
class LargestObjectBaseline(OwlViTBaseline):
    """Ignores the text, and answers with the largest object of COCO's 80 kinds that OWL-ViT finds.

    Its score is that box's share of the photo.

    Args:
        threshold: What a detection must score; transformers' own default. If none does, the best
            one is taken.
    """

    def __init__(self, threshold: float = 0.1, **detector: Any) -> None:
        super().__init__(**detector)
        self.threshold = threshold
        names = [name.replace("_", " ") for name in get_classes("coco")]
        with torch.no_grad():
            queries = super().encode_texts(*map(torch.from_numpy, self.tokenizer.encode(names)))
        self.names = nn.Buffer(queries["queries"], persistent=False)

    def encode_texts(self, tokens: Tensor, mask: Tensor) -> Features:
        return {"blanks": self.names.new_zeros(len(tokens), 1)}

    def score(self, photo: Features, texts: Features) -> Tensor:
        sureness = super().score(photo, {"queries": self.names}).amax(0).sigmoid()
        shares = box_area((photo["boxes"] / self.frame.size).clamp(0, 1))
        return texts["blanks"] + shares * (sureness >= sureness.max().clamp(max=self.threshold))

    def confidence(self, photo: Features, scores: Tensor) -> Tensor:
        return scores
