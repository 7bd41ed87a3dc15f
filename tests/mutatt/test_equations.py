"""The paper's equations as plain loops over regions and words, against the batched head."""

import math

import numpy as np
import pytest
import torch

from mmref.models.roi_heads.attributes import AttributeClassifier, count_attributes
from mmref.models.roi_heads.language import MODULES
from mmref.models.roi_heads.layout import Layout
from mmref.models.roi_heads.negatives import Batch
from mmref.structures.records import Record

from .small_inputs import batch, bundled, random_boxes, sample, small_model, tokens

TEXTS = ["cup", "the red cup left of the plate", "blue plate"]
WINDOW = [4.0, 2.0, 60.0, 64.0]


def cosine(first, second):
    return first @ second / (first.norm() * second.norm())


def weighted(weights, vectors):
    return sum(weight * vector for weight, vector in zip(weights, vectors, strict=True))


def softmax(values):
    return [value.exp() / sum(other.exp() for other in values) for value in values]


def centre(box):
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def five_numbers(box, origin, frame):
    width, height = frame[2] - frame[0], frame[3] - frame[1]
    corners = [(value - origin[i % 2]) / (width, height)[i % 2] for i, value in enumerate(box)]
    return torch.tensor([*corners, (box[2] - box[0]) * (box[3] - box[1]) / (width * height)])


def scaled(vector, layer):
    return vector / vector.norm().clamp(min=1e-6) * layer.scale


def rectified(vector, norm):
    standard = (vector - norm.running_mean) / (norm.running_var + norm.eps).sqrt()
    return (standard * norm.weight + norm.bias).clamp(min=0)


def plain_elements(head, crops, deep, boxes, labels, k):
    def offsets(j):
        return five_numbers(boxes[j], centre(boxes[k]), boxes[k]).asinh()

    subject = []
    for before, after in zip(crops[k], deep[k], strict=True):
        both = [scaled(before, head.subject.crop_scale), scaled(after, head.subject.deep_scale)]
        attribute = head.subject.attribute(torch.cat(both))
        if head.location.released:
            attribute = rectified(attribute, head.subject.attribute_norm)
            attribute = scaled(attribute, head.subject.attribute_scale)
        subject.append(torch.cat([both[1], attribute]))
    others = [j for j in range(len(boxes)) if j != k]
    others.sort(key=lambda j: math.dist(centre(boxes[j]), centre(boxes[k])))
    alike = [j for j in others if labels[j] == labels[k]]
    unlike = [j for j in others if labels[j] != labels[k]]
    numbers = [
        4 * five_numbers(boxes[k], WINDOW, WINDOW) - 2,
        *map(offsets, alike),
        *torch.zeros(5, 5),
    ][:6]
    relation = [
        head.relation.appearance(scaled(deep[j].mean(0), head.relation.scale))
        + head.relation.offset(offsets(j))
        for j in (unlike + alike)[:5]
    ]
    guide = None
    if head.location.released:
        place = scaled((numbers[0] + 2) / 4, head.location.place_scale)
        numbers = [place, scaled(torch.cat(numbers[1:]).sinh(), head.location.offset_scale)]
        guide = torch.cat(numbers)
    return subject, [head.location.project(torch.cat(numbers))], relation, guide


def plain_module(name, module, elements, words, attention, guide):
    if not elements:
        return 0
    phrase = weighted(attention, words)
    mean = sum(elements) / len(elements)  # Eq. 2

    def mlp(visual):  # Eq. 8
        towers = (module.visual_tower, visual), (module.phrase_tower, phrase)
        return cosine(*(tower.rest(tower.first(vector)) for tower, vector in towers))

    if module.language_guided:
        w1 = torch.cat([module.key.weight, module.query.weight], 1)
        asked = phrase if guide is None else scaled(phrase, module.phrase_scale)
        hidden = [(w1 @ torch.cat([v, asked]) + module.query.bias).tanh() for v in elements]  # 5
        logits = [module.scorer.weight[0] @ h for h in hidden]
        weights = [1 + logits[0]] if name == "location" else softmax(logits)  # Eq. 6
        score = mlp(weighted(weights, elements))  # Eq. 7
    else:
        score = max(map(mlp, elements)) if name == "relation" else mlp(mean)
    if module.visual_guided:
        visual = module.to_words(guide if name == "location" and guide is not None else mean)
        if guide is not None:
            visual = rectified(visual, module.guide_norm)
        similarity = [cosine(visual, word) for word in words]  # Eq. 1
        weights = softmax([a * s for a, s in zip(attention, similarity, strict=True)])
        score = score + cosine(visual, weighted(weights, words))  # Eq. 3, 4 and 10
    return score


def plain_score(model, views, text):
    head, encoded = model.head, model.text_encoder(*tokens(model, [text]))
    omega, total = softmax(head.language.module_scorer(encoded.sentence[0])), 0
    for m, name in enumerate(MODULES):
        attention = softmax([head.language.word_scorer.weight[m] @ h for h in encoded.states[0]])
        score = plain_module(
            name, head.guidance[name], views[m], encoded.words[0], attention, views[3]
        )
        total = total + omega[m] * score  # Eq. 9
    return total


@pytest.mark.parametrize(
    ("config", "count"),
    [
        *((f"mutatt_r101_refcocog_umd_row{row}", 4) for row in range(1, 6)),
        ("mattnet_r101_refcoco", 8),
        ("mutatt_r101_refcoco", 1),
        ("mutatt_r101_refcoco", 13),
    ],
)
@pytest.mark.parametrize("released", [False, True])
@torch.no_grad()
def test_scores_match_plain_loops(config, count, released):
    switches = bundled(config).model.head
    keys = switches.keys() & {"visual_guided", "language_guided"}
    model = small_model(
        head__released_norms=released, **{f"head__{key}": switches[key] for key in keys}
    )
    for parameter in model.head.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    crops, deep = torch.randn(count, 4, 64), torch.randn(count, 4, 128)
    boxes, labels = random_boxes(count), torch.randint(2, (count,))

    photo = model.encode_regions(crops, deep, boxes, labels, torch.tensor(WINDOW))
    scores = model.score(photo, model.encode_texts(*tokens(model, TEXTS)))

    for k in range(count):
        views = plain_elements(model.head, crops, deep, boxes.tolist(), labels.tolist(), k)
        plain = torch.stack([plain_score(model, views, text) for text in TEXTS])
        torch.testing.assert_close(scores[:, k], plain, atol=1e-5, rtol=0)


@pytest.mark.parametrize("negatives", [1, 3])
@torch.no_grad()
def test_ranking_loss_matches_a_plain_loop(negatives):
    model = small_model(head__negatives=negatives)
    inputs = batch(
        sample([0, 0, 1], [("red cup", 0), ("left cup", 0), ("plate", 2)]),
        sample([1], [("the blue plate", 0)], "b.jpg", seed=1),
    )
    photos, texts = model.extract_feat(*inputs)
    scores = torch.cat([torch.cat([model.score(x, text) for x in photos], 1) for text in texts])
    torch.manual_seed(1)
    regions = Batch(inputs[1]).wrong_regions(negatives, model.head.same_category).rows
    wordings = Batch(inputs[1]).wrong_expressions(negatives, model.head.same_category).rows
    by_region = by_expression = 0
    for q, k in enumerate([0, 0, 2, 3]):
        for j in range(negatives):  # Eq. 11
            by_region += max(0.1 - scores[q, k] + scores[q, regions[q, j]], 0)
            by_expression += max(0.1 - scores[q, k] + scores[wordings[q, j], k], 0)

    torch.manual_seed(1)
    losses = model.loss(*inputs)

    assert losses["loss_region"].item() == pytest.approx(float(by_region) / 4 / negatives, abs=1e-6)
    assert losses["loss_expression"].item() == pytest.approx(
        float(by_expression) / 4 / negatives, abs=1e-6
    )


def test_location_numbers_by_hand():
    boxes = torch.tensor([[10.0, 20, 30, 60], [40, 20, 80, 40], [0, 0, 10, 10]])
    layout = Layout(boxes, torch.tensor([0, 0, 1]), torch.tensor([0.0, 0, 100, 200]))
    assert layout.in_photo[0].tolist() == pytest.approx([0.1, 0.1, 0.3, 0.3, 0.04])
    assert layout.nearest_alike().offsets[0].tolist() == [[1, -0.5, 3, 0, 1], *[[0] * 5] * 4]
    rows, present, _ = layout.nearest_unlike_first()
    assert rows[1][present[1]].tolist() == [2, 0]


def test_attributes_describe_the_target_alone():
    texts = ("the red cup left of the blue plate", "small red cup", "second cup from the top")
    record = Record("a.jpg", np.zeros((1, 4)), ("cup",), texts, np.zeros(3))
    assert count_attributes([record], 50) == {"red": 2, "small": 1}
    assert count_attributes([record], 1) == {"red": 2}


def test_attribute_loss_by_hand():
    classifier = AttributeClassifier(2, ["red", "tall", "odd"], [100, 25, 4])
    assert classifier.word_weights.tolist() == pytest.approx([1, 3.25, 10])
    classifier.weight.data.zero_()
    classifier.bias.data.fill_(math.log(3))  # Every word is given 0.75.
    texts, targets = ["red cup", "the tall one", "left cup"], torch.tensor([1, 1, 0])
    each = -(4.25 * math.log(0.75) + 10 * math.log(0.25)) / 3
    assert classifier.loss(torch.ones(2, 2), texts, targets).item() == pytest.approx(2 * each)
