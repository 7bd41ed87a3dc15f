from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from mmref.apis.loading import fast_predictor
from mmref.checkpoint.model_folder import build_model
from mmref.checkpoint.weights import start_from
from mmref.deploy.backend import Regions
from mmref.utils.errors import MMRefError

from .small_inputs import (
    batch,
    bundled,
    noise,
    random_boxes,
    sample,
    small_config,
    small_model,
    tokens,
)

TEXTS = ["red cup", "the plate left of the blue cup"]


def given(count):
    return Regions(random_boxes(count).numpy(), ["cup"] * count)


def assert_trains(model, inputs):
    losses = model.train().loss(*inputs)
    model.parse_losses(losses)[0].backward()
    gradients = {name: x.grad for name, x in model.named_parameters() if x.requires_grad}
    assert [name for name, x in gradients.items() if x is None or not x.isfinite().all()] == []
    return gradients


@pytest.mark.parametrize("count", [1, 2, 200])
@pytest.mark.parametrize("guided", [[], ["subject", "location", "relation"]])
def test_any_number_of_objects_gives_every_parameter_a_finite_gradient(count, guided):
    model = small_model(head__visual_guided=guided, head__language_guided=guided)
    gradients = assert_trains(model, batch(sample([0] * count, [("cup", 0)])))
    assert not any(name.startswith("detector") for name in gradients)


def test_no_parameter_is_idle_and_the_detector_stays_as_it_is():
    model = small_model(head__margin=4.0)
    before = {key: value.clone() for key, value in model.detector.state_dict().items()}
    inputs = batch(sample([0, 0, 1, 1], [(TEXTS[0], 0), (TEXTS[1], 2)]))
    assert [name for name, x in assert_trains(model, inputs).items() if not x.any()] == []
    assert all(torch.equal(x, before[key]) for key, x in model.detector.state_dict().items())


def test_it_trains_in_half_precision_on_boxes_with_no_area():
    inputs = batch(
        sample([0, 0], [("cup", 0), ("red cup", 1)], boxes=[[5, 5, 5, 5], [0, 0, 64, 64]])
    )
    with torch.autocast("cpu", torch.bfloat16):
        assert_trains(small_model(), inputs)


def test_a_transformer_can_read_the_text():
    config = small_config()
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    architecture = {"model_type": "bert", "num_hidden_layers": 1, **sizes}
    config.text_encoder = {"type": "TransformerEncoder", "architecture": architecture}
    assert_trains(build_model(config), batch(sample([0, 1], [(TEXTS[0], 0), (TEXTS[1], 1)])))


def test_no_one_and_two_hundred_candidates():
    predictor = fast_predictor(small_model(), "cpu")
    none, one, many = (predictor.encode(noise(), given(count)) for count in (0, 1, 200))
    assert [(x.box, x.score) for x in predictor.ground(none, TEXTS)] == [(None, 0)] * 2
    assert predictor.explain(none, TEXTS)[0].heat is None
    assert all(x.box and x.score < 0.99 for x in predictor.ground(one, TEXTS))
    together = predictor.ground(many, TEXTS, top_k=3)[1]
    (alone,) = predictor.ground(many, TEXTS[1], top_k=3)
    assert together.box == alone.box and together.score == pytest.approx(alone.score, abs=1e-5)


def test_confidence_by_hand():
    model = small_model()
    model.head.threshold.fill_(0.3)
    photo, scores = {"detection_scores": torch.tensor([0.5, 0.4])}, torch.tensor([[0.3, 0.35]])
    expected = 0.5 * np.array([1, np.e]) / (2 + np.e)
    assert model.confidence(photo, scores)[0].tolist() == pytest.approx(expected, abs=1e-5)


@torch.no_grad()
def test_photos_in_a_batch_are_not_each_others_neighbours():
    model = small_model()
    samples = [sample([0, 1], [(text, 0)], text, seed=seed) for seed, text in enumerate(TEXTS)]
    for together, one in zip(model(*batch(*samples)), samples, strict=True):
        torch.testing.assert_close(together, model(*batch(one))[0])


def test_an_untrained_detector_is_an_error():
    with pytest.raises(MMRefError, match=r"never trained.*--candidates gt"):
        fast_predictor(small_model(), "cpu").ground(noise(), TEXTS)


@pytest.mark.parametrize("size", [(1, 1), (20, 4000), (50, 70)])
def test_detections_are_inside_any_photo(size):
    model = small_model(frame__longest=200)
    model.detector_is_trained.fill_(True)
    (answer,) = fast_predictor(model, "cpu").ground(noise(0, *size), "cup")
    left, top, right, bottom = answer.box
    assert 0 <= left < right <= size[1] and 0 <= top < bottom <= size[0]


def test_explanations_belong_to_the_chosen_region():
    predictor = fast_predictor(small_model(), "cpu")
    photo = predictor.encode(noise(), given(4))
    for answer, why in zip(
        predictor.ground(photo, TEXTS), predictor.explain(photo, TEXTS), strict=True
    ):
        assert why.heat.shape == (2, 2) and why.heat.max() == 1
        assert why.heat_box == pytest.approx(answer.box)
        assert sum(why.module_weights.values()) == pytest.approx(1)
        assert [x.sum() for x in why.word_weights.values()] == pytest.approx([1, 1, 1])


def test_a_bare_detector_loads_directly():
    weights, model = small_model().detector.state_dict(), small_model()
    start_from(model, weights, Path("detector.pth"))
    assert model.detector_is_trained
    assert all(torch.equal(x, weights[key]) for key, x in model.detector.state_dict().items())

    with pytest.raises(MMRefError, match=r"detector\.pth does not fit.*fc_cls"):
        start_from(small_model(classes=["a"]), weights, Path("detector.pth"))
    deeper = small_model(detector__backbone__depth=34).detector.state_dict()
    with pytest.raises(MMRefError, match=r"does not fit.*layer1\.2"):
        start_from(small_model(), deeper, Path("detector.pth"))


def test_word_vectors_start_from_glove(tmp_path):
    (tmp_path / "glove.txt").write_text("zebra 9 9 9\ncup 0.5 -1 2\n")
    model = small_model(text_encoder__pretrained=str(tmp_path / "glove.txt"))
    model.init_weights()
    vector = model.text_encoder.embedding(tokens(model, ["cup"])[0])[0, 0]
    assert vector[:3].tolist() == [0.5, -1, 2] and vector[3:].all()


def test_imagenet_weights_reach_the_trunk_and_the_last_stage(tmp_path):
    import timm

    resnet = timm.create_model("resnet18").eval()
    safetensors.torch.save_file(resnet.state_dict(), tmp_path / "resnet.safetensors")
    model = small_model(
        pretrained=str(tmp_path / "resnet.safetensors"),
        detector__backbone={"base_channels": 64, "strides": [1, 2, 2]},
        detector__roi_head__shared_head__stage=3,
    )
    model.init_weights()
    pixels, detector = torch.randn(1, 3, 32, 32), model.detector
    features = detector.roi_head.shared_head(detector.backbone(pixels)[0])
    torch.testing.assert_close(features, resnet.forward_features(pixels))
    assert not model.detector_is_trained


def test_the_r50_config_has_the_shapes_and_pixels_of_the_public_detector():
    import mmdet
    from mmengine.config import Config

    file = ".mim/configs/_base_/models/faster-rcnn_r50-caffe-c4.py"
    public = Config.fromfile(Path(mmdet.__file__).parent / file).model
    ours = bundled("mutatt_r50_refcoco").model.detector

    def traits(config):
        with torch.device("meta"):
            detector = build_model(config)
        heads = detector.rpn_head, detector.roi_head.bbox_head
        return (
            {key: value.shape for key, value in detector.state_dict().items()},
            [(list(head.bbox_coder.means), list(head.bbox_coder.stds)) for head in heads],
            (config.data_preprocessor, config.rpn_head.anchor_generator),
            (config.backbone.style, config.roi_head.shared_head.style),
        )

    assert traits(ours) == traits(public)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"head__visual_guided": ["subj"]}, "Guidance takes a list"),
        ({"head__negatives": 0}, "at least one negative"),
        ({"detector__neck": {"type": "FPN"}}, "must be a C4"),
        ({"detector__test_cfg__rcnn__nms__type": "soft_nms"}, "plain NMS"),
        ({"trains": "both"}, "'head' or 'detector'"),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(MMRefError, match=message):
        small_model(**changes)


@pytest.mark.parametrize("others", [0, 1])
def test_validation_gives_no_answer_for_a_photo_with_no_object(others):
    full = [sample([0, 1], [("red cup", 0)])] * others
    with torch.no_grad():
        *_, answered = small_model().predict(*batch(*full, sample([], [("red cup", -1)])))
    assert answered.pred_instances.objects == [[]]
