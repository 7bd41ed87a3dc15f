"""MutAtt's speed beside stock MMDetection followed by pairwise matching.

    python benchmarks/mutatt_speed.py PHOTO

Weights are random, so both sides are held to the config's number of proposals and to ten boxes.
The two sides take turns, and each figure is a median.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import mmref.plugin  # noqa: F401

# isort: split
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox2roi

from mmref.apis.loading import fast_predictor
from mmref.checkpoint.model_folder import build_model
from mmref.config.loading import load_config
from mmref.models import MutAtt
from mmref.models.roi_heads.guidance import MutualAttention
from mmref.models.roi_heads.layout import Layout
from mmref.models.roi_heads.visual import View
from mmref.structures.geometry import Frame
from mmref.utils.photos import read_photo
from mmref.utils.words import extend_vocabulary

REGIONS = 10
TEXTS = [
    "left man",
    "woman in red",
    "the guy on the right",
    "second person from the left",
    "blue shirt",
    "kid holding a bat",
    "front chair",
]


def random_model(name: str, canvas: Tensor) -> MutAtt:
    """Its normalisation is fitted to the photo, so that activations are of a trained size."""
    torch.manual_seed(0)
    config = load_config(name).model
    config.text_encoder.vocabulary = extend_vocabulary([], TEXTS, 1)
    config.detector.test_cfg.rcnn.update(score_thr=0.0, max_per_img=REGIONS)
    model = build_model(config).eval()
    model.detector_is_trained.fill_(True)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.train().momentum = 1.0
    corners = torch.rand(REGIONS, 2) * min(canvas.shape[:2]) / 2
    model.pool_regions(model.feature_map(canvas), torch.cat([corners, 2 * corners + 16], 1))
    return model.eval()


def pairwise_module(module: MutualAttention, view: View, words: Tensor, weights: Tensor) -> Tensor:
    """Eq. 1-8 and 10 as they are written, on K pairs of a region and an expression."""
    elements, present = view.elements, view.present
    phrase = (weights[..., None] * words).sum(1)
    mean = module.to_words((elements * present[..., None]).sum(1) / present.sum(1, keepdim=True))
    guided = (weights * F.cosine_similarity(mean[:, None], words, -1)).softmax(1)[:, None] @ words
    joined = torch.cat([elements, phrase[:, None].expand(-1, elements.shape[1], -1)], -1)
    logits = module.scorer(F.linear(joined, module.joined_weight, module.query.bias).tanh())[..., 0]
    attention = logits.masked_fill(~present, -torch.inf).softmax(1)
    attended = ((1 + logits) if module.elements == "single" else attention)[:, None] @ elements
    towers = module.visual_tower(attended[:, 0]) * module.phrase_tower(phrase)
    return F.cosine_similarity(mean, guided[:, 0]) + towers.sum(1)


class Plain:
    """The stock detector in fp32, then each pair through every layer, an expression at a time."""

    def __init__(self, model: MutAtt) -> None:
        self.model = copy.deepcopy(model).to(memory_format=torch.contiguous_format)
        for module in self.model.head.guidance.values():
            module.joined_weight = torch.cat([module.key.weight, module.query.weight], 1)

    def regions(self, canvas: np.ndarray) -> tuple[Tensor, ...]:
        """The trunk runs once here too."""
        detector, roi_head = self.model.detector, self.model.detector.roi_head
        samples = [DetDataSample(metainfo={"img_shape": canvas.shape[:2]})]
        pixels = torch.from_numpy(canvas).flip(2).permute(2, 0, 1).contiguous()
        batch = detector.data_preprocessor({"inputs": [pixels], "data_samples": samples})
        maps = detector.extract_feat(batch["inputs"])
        proposals = detector.rpn_head.predict(maps, samples)
        self.proposals = proposals[0].bboxes
        (found,) = roi_head.predict(maps, proposals, samples)
        crops = roi_head.bbox_roi_extractor(maps, bbox2roi([found.bboxes]))
        cells = (x.flatten(2).mT for x in (F.avg_pool2d(crops, 2), roi_head.shared_head(crops)))
        window = torch.tensor([0.0, 0, canvas.shape[1], canvas.shape[0]])
        return *cells, found.bboxes, found.labels, window

    def score(self, crops: Tensor, deep: Tensor, *places: Tensor) -> Tensor:
        head, encoder, layout, rows = self.model.head, self.model.text_encoder, Layout(*places), []
        for text in TEXTS:
            inputs = encoder.tokenizer.encode([text] * len(crops))
            encoded = encoder(*map(torch.from_numpy, inputs))
            word_weights, _, module_weights = head.language(encoded)
            subject, _ = head.subject(crops, deep)
            views = subject, head.location(layout), head.relation(deep, layout)
            scores = [
                pairwise_module(module, views[index], encoded.words, word_weights[:, index])
                for index, module in enumerate(head.guidance.values())
            ]
            rows.append((torch.stack(scores, 1) * module_weights).sum(1))
        return torch.stack(rows)

    def ground(self, photo: str) -> np.ndarray:
        image = read_photo(photo)
        placement = self.model.frame.place(image.size)
        regions = self.regions(placement.render(image))
        return placement.to_answers(regions[2][self.score(*regions).argmax(1)].numpy())


def medians(repeats: int, *jobs: Callable[[], object]) -> list[float]:
    """Milliseconds for each job, all of which have run before."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(repeats):
        for job, taken in zip(jobs, times, strict=True):
            started = time.perf_counter()
            job()
            taken.append(1000 * (time.perf_counter() - started))
    return list(map(statistics.median, times))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo")
    parser.add_argument("--config", default="mutatt_r101_refcoco")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    image = read_photo(args.photo)
    canvas = Frame(**load_config(args.config).model.frame).place(image.size).render(image)
    model = random_model(args.config, torch.from_numpy(canvas))
    plain, predictor = Plain(model), fast_predictor(model, "cpu", exact=True)
    boxes = np.array([answer.box for answer in predictor.ground(args.photo, TEXTS)])
    gap = np.abs(boxes - plain.ground(args.photo)).max()
    side = (plain.proposals[:, 2:] - plain.proposals[:, :2]).prod(1).sqrt().median()
    print(
        f"{canvas.shape[1]}x{canvas.shape[0]} pixels, {len(plain.proposals)} proposals of median "
        f"side {side:.0f}, {REGIONS} regions, {len(TEXTS)} expressions, "
        f"{torch.get_num_threads()} threads, fp32"
    )
    slow, fast = medians(
        args.repeats, lambda: plain.ground(args.photo), lambda: predictor.ground(args.photo, TEXTS)
    )
    print(
        f"Photo to box: {fast:.0f} ms against {slow:.0f} ms, {slow / fast:.2f}x. "
        f"Boxes differ by at most {gap:.1e} pixels."
    )

    regions = plain.regions(canvas)

    def match() -> Tensor:
        tokens = map(torch.from_numpy, model.text_encoder.tokenizer.encode(TEXTS))
        return model.score(model.encode_regions(*regions), model.encode_texts(*tokens))

    gap = (match() - plain.score(*regions)).abs().max()
    slow, fast = medians(5 * args.repeats, lambda: plain.score(*regions), match)
    print(
        f"Matching, from the detector's features and the words: {fast:.1f} ms against "
        f"{slow:.1f} ms, {slow / fast:.2f}x. Scores differ by at most {gap:.1e}."
    )

    (first,) = medians(args.repeats, lambda: predictor.ground(args.photo, TEXTS[2]))
    encoded = predictor.encode(args.photo)
    (further,) = medians(5 * args.repeats, lambda: predictor.ground(encoded, TEXTS[3]))
    print(f"One more expression: {further:.1f} ms after {first:.0f} ms, {further / first:.2%}.")


if __name__ == "__main__":
    main()
