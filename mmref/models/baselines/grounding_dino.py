"""MMDetection's Grounding DINO on mmref's samples. Its checkpoints load as they are."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.detectors import GroundingDINO
from mmdet.models.language_models.bert import generate_masks_with_special_tokens_and_transfer_map
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmref.checkpoint import hub
from mmref.models.base import IMAGENET_MEAN, IMAGENET_STD
from mmref.models.pred_instances import pred_instances


@MODELS.register_module()
class GroundingDINOBaseline(GroundingDINO):
    """Answers with the query that best fits any token, as MMDetection's RefCOCO configs do.

    Args:
        frame: It is for the test pipeline.
        pretrained: BERT on the Hub, or a local folder. The checkpoint replaces its weights.
    """

    fuses_early = True  # Text enters the photo's encoder, so it is no `Grounder` with four steps.

    def __init__(self, frame: dict, pretrained: str, language_model: dict, **detector: Any) -> None:
        folder = hub.fetch(pretrained, None, hub.CONFIG, hub.TOKENIZER, hub.WEIGHTS)
        super().__init__({**language_model, "name": str(folder)}, **detector)
        # Checkpoints made with older transformers hold this constant, and newer ones do not.
        embeddings = self.language_model.language_backbone.body.model.embeddings
        embeddings.position_ids = nn.Buffer(embeddings.position_ids)
        self.default_weights = {
            key: value for key, value in self.state_dict().items() if key.endswith("position_ids")
        }

    def predict(
        self, canvases: Sequence[Tensor], samples: Sequence[DetDataSample]
    ) -> Sequence[DetDataSample]:
        """Give each sample `pred_instances`: a row an expression, in the photo's own pixels."""
        for canvas, sample in zip(canvases, samples, strict=True):
            mean, std = canvas.new_tensor([IMAGENET_MEAN, IMAGENET_STD], dtype=torch.float32)
            maps = self.extract_feat(((canvas - mean) / std).permute(2, 0, 1)[None])
            texts, shape = sample.expressions.texts, tuple(canvas.shape[:2])
            best = InstanceData.cat([self._detect(maps, shape, text)[:1] for text in texts]).cpu()
            boxes = sample.placement.to_answers(best.bboxes.numpy())
            sample.pred_instances = pred_instances(
                boxes[:, None], best.scores.numpy()[:, None], False, [[] for _ in texts]
            )
        return samples

    def _detect(self, maps: Sequence[Tensor], shape: tuple[int, ...], text: str) -> InstanceData:
        sample = DetDataSample(metainfo={"img_shape": shape, "batch_input_shape": shape})
        sample.token_positive_map = None
        caption = self.get_tokens_positive_and_prompts(text, tokens_positive=-1)[1]
        inputs = self.forward_transformer(maps, self._read(caption, maps[0].device), [sample])
        return self.bbox_head.predict(**inputs, batch_data_samples=[sample], rescale=False)[0]

    def _read(self, caption: str, device: torch.device) -> dict[str, Tensor]:
        """MMDetection's `BertModel.forward`, whose calls transformers 5 no longer takes."""
        bert = self.language_model
        tokens = bert.tokenizer(
            [caption], max_length=bert.max_tokens, truncation=True, return_tensors="pt"
        ).to(device)
        sees, positions = generate_masks_with_special_tokens_and_transfer_map(
            tokens, bert.special_tokens
        )
        states = bert.language_backbone.body.model(
            input_ids=tokens.input_ids,
            attention_mask=torch.where(sees, 0.0, -torch.inf)[:, None],
            position_ids=positions,
        ).last_hidden_state
        return {
            "embedded": self.text_feat_map(states),
            "masks": sees,
            "position_ids": positions,
            "text_token_mask": tokens.attention_mask.bool(),
        }
