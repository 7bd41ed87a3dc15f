"""If one of these fails after a change to a bundled model, run tools/trace_bundled.py."""

import json
import re
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from transformers import OwlViTConfig, OwlViTForObjectDetection

import mmref
from mmref.apis.loading import SavedModel
from mmref.apis.reference import plain_predictor
from mmref.checkpoint import hub
from mmref.checkpoint.model_folder import build_model, write_model_folder
from mmref.config.loading import load_config
from mmref.deploy.bundled_graphs import find_graphs

TEXTS = ["cup", "the small spoon that lies on the saucer", "red cup"]


def trained_config(name="rerank_owlvit_refcoco"):
    config = json.loads(json.dumps(load_config(name).model))
    config["text_encoder"] |= {"revision": hub.PINS[hub.OWLVIT].revision, "known_words": ["saucer"]}
    return config | {"finds_sets": True, "has_photos_to_spare": False}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A random head on the graphs and in torch. The towers lack most layers, or have zeros."""
    torch.manual_seed(0)
    towers = {"vision_config": {"num_hidden_layers": 1}, "text_config": {"num_hidden_layers": 1}}
    detector = OwlViTForObjectDetection(OwlViTConfig(**towers)).requires_grad_(False)
    for weight in detector.owlvit.vision_model.encoder.parameters():
        weight.zero_()
    for weight in (*detector.box_head.parameters(), *detector.class_head.parameters()):
        weight.normal_(std=0.03)
    config, tensors = trained_config(), detector.state_dict()

    def get_tensor(key):
        first = tensors[re.sub(r"layers\.\d+", "layers.0", key)].numpy()
        return first if key in tensors else np.zeros_like(first)

    folder = tmp_path_factory.mktemp("bundled") / "model"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmref.models.rerank.owl_source.OwlSource.load", lambda _: detector)
        network = build_model(config | {"text_encoder": {"type": "OwlTextEncoder"}})
        encoder = network.text_encoder
        own = {
            k: x
            for k, x in network.state_dict().items()
            if k in find_graphs(config).export["shapes"]
        }
        for weight in own.values():
            weight += 0.03 * torch.randn_like(weight)
        write_model_folder(folder, {"format_version": 1, "model": config}, own)
        patch.setattr(hub, "fetch", lambda *_: folder)
        tower = nullcontext(SimpleNamespace(get_tensor=get_tensor))
        patch.setattr(hub, "open_arrays", lambda _: tower)
        fast = mmref.load(folder, device="cpu", threads=2)
        encoder.tokenizer, encoder.start, encoder.end = fast.backend.tokenizer, 49406, 49407
        yield fast, plain_predictor(network, torch.device("cpu"))


def test_the_graphs_compute_what_the_code_does(models):
    assert models[0].backend.name == "ONNX Runtime int8"
    photos = [model.encode(mmref.sample()).features for model in models]
    assert {f"photo.{name}" for name in photos[1]} == photos[0].keys()
    for name, value in photos[1].items():
        # Near ties may change the order of the proposals.
        ours, theirs = (np.sort(x, 0) for x in (photos[0][f"photo.{name}"], value.numpy()))
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-3, err_msg=name)
    (text,), plain = (model.encode_texts(TEXTS[1]).blocks[0] for model in models)
    assert {f"text.{name}" for name in plain} == text.keys()
    for name, value in plain.items():
        theirs = value.float().numpy()
        assert np.linalg.norm(text[f"text.{name}"] - theirs) <= 0.1 * np.linalg.norm(theirs), name
    photo = {f"photo.{name}": value.numpy() for name, value in photos[1].items()}
    text = {f"text.{name}": value.numpy() for name, value in plain.items()}
    pairs = (models[0].backend, photo, [text]), (models[1].backend, photos[1], plain)
    ours, theirs = ([*x.match(*y, 5), *x.explain(*y).values()] for x, *y in pairs)
    for first, second in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-3, atol=1e-5)


def test_in_int8_an_answer_does_not_depend_on_the_other_texts(models):
    model = models[0]
    photo = model.encode(mmref.sample())
    alone = [model.ground(photo, text, min_score=0)[0] for text in TEXTS]
    together = model.ground(photo, TEXTS, min_score=0)
    assert [x.box for x in together] == [x.box for x in alone]
    assert [x.score for x in together] == pytest.approx([x.score for x in alone], abs=1e-5)
    assert len(model.explain(photo, TEXTS)) == len(TEXTS)


def test_a_fine_tuned_model_mends_typing_errors_by_its_own_words(models):
    assert models[0].backend.tokenizer.pieces("sauecr") == ["saucer</w>"]


@pytest.mark.parametrize("name", ["rerank_owlvit_refcoco", "rerank_realtime_refcoco"])
def test_graphs_serve_only_the_network_that_they_were_traced_from(name, tmp_path, monkeypatch):
    config = trained_config(name)
    assert find_graphs(config).export["frame"]["size"] == config["frame"]["size"]
    assert not find_graphs(config | {"shortlist": 5})
    assert not find_graphs(config | {"head": config["head"] | {"type": "MyHead"}})
    assert not find_graphs(config | {"text_encoder": config["text_encoder"] | {"revision": "main"}})
    monkeypatch.chdir(tmp_path)
    (tmp_path / hub.OWLVIT).mkdir(parents=True)
    assert not find_graphs(config)


@pytest.mark.parametrize("name", ["ready-made", "realtime"])
def test_the_bundled_models_have_graphs(name):
    saved = SavedModel(name)
    weights = load_file(saved.source / "model.safetensors")
    graphs = find_graphs(saved.description["model"])
    assert graphs.fits(weights)
    assert not graphs.fits(weights | {"head.trust": np.zeros(2)})
