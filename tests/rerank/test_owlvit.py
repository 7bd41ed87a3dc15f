import json
import re

import pytest
import safetensors.torch
import torch
from mmengine.registry import RUNNERS
from PIL import Image

import mmref
from mmref import MMRefError
from mmref.apis.benchmark import sample_photo
from mmref.checkpoint.description import locate
from mmref.checkpoint.inheritance import inherit_learned
from mmref.checkpoint.model_folder import build_model, read_model
from mmref.cli.main import main
from mmref.config.loading import choose_data, drop_pretrained, load_config
from mmref.models import Frame, OwlCellStage, OwlTextEncoder
from mmref.testing import one_step_config
from tests.apis.test_export import assert_same_answers
from tests.small_owlvit import save_small_owlvit

_IN_A_TOWER = re.compile(r"\.(tower|cells|detections|backbone)\.")


@pytest.fixture(scope="module")
def towers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("owlvit")
    return folder, save_small_owlvit(folder)


@pytest.fixture(scope="module")
def tuned(towers, scenes, tmp_path_factory):
    """A head that learned from boxes alone, and then from the photos."""
    start = "none"
    for config in ("rerank_owlvit_layouts", "rerank_owlvit_refcoco"):
        work_dir = tmp_path_factory.mktemp(config)
        options = [
            f"model.text_encoder.pretrained={towers[0]}",
            "model.frame.size=128",
            "model.head.channels=16",
        ]
        arguments = ["--data", scenes, "--init", start, "--epochs", 2, "--work-dir", work_dir]
        assert main(["train", config, *map(str, arguments), "--cfg-options", *options]) == 0
        start = work_dir
    return work_dir


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    path = tmp_path_factory.mktemp("noise") / "noise.jpg"
    path.write_bytes(sample_photo())
    return path


def marked_tokens(encoder, phrase):
    return torch.tensor([[encoder.start, *phrase[:14], encoder.end]])


@torch.no_grad()
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("texts", [["a"], ["red cup", "a", "the small one behind the others"]])
def test_each_phrase_is_read_as_the_tower_reads_it_alone(towers, texts, training):
    encoder = OwlTextEncoder(str(towers[0])).train(training)
    tokens, mask = map(torch.from_numpy, encoder.tokenizer.encode(texts))
    read = encoder(tokens, mask)
    for row, states, length in zip(tokens.tolist(), read.states, mask.sum(1), strict=True):
        phrases = [row[:length]] * 2
        for place in range(length):
            phrases += [[row[place]], row[max(0, place - 1) : place + 1]]
        alone = [towers[1].owlvit.get_text_features(marked_tokens(encoder, x)) for x in phrases]
        expected = torch.nn.functional.normalize(torch.cat([x.pooler_output for x in alone]))
        torch.testing.assert_close(
            states[: length + 1].reshape(expected.shape),
            expected,
            atol=0.02 if training else 1e-3,
            rtol=0,
        )
    assert read.mask.sum(1).tolist() == (mask.sum(1) + 1).tolist()


@torch.no_grad()
def test_the_pool_and_the_first_guess_are_owlvits_own(towers, tuned, noise):
    model = mmref.load(tuned, device="cpu", exact=True)
    network, tokenizer = model.backend.model, model.backend.tokenizer
    tokens, mask = map(torch.from_numpy, tokenizer.encode(["red cup"]))
    pixels = network.normalise([torch.from_numpy(model.fit(noise)[0])])
    marked = marked_tokens(network.text_encoder, tokens[0].tolist())
    expected = towers[1](input_ids=marked, pixel_values=pixels)
    centres, sizes = expected.pred_boxes[0].split(2, 1)
    corners = torch.cat([centres - sizes / 2, centres + sizes / 2], 1).clamp(0, 1)

    photo = model.encode(noise).features
    distances, cells = torch.cdist(
        photo["embeddings"][photo["cells"]], expected.class_embeds[0]
    ).min(1)
    assert distances.max() < 0.01
    torch.testing.assert_close(photo["layout"], corners[cells], atol=1e-4, rtol=0)
    prior = network.stage.prior(photo, network.encode_texts(tokens, mask))
    torch.testing.assert_close(prior[0], expected.logits[0, cells, 0], atol=0.01, rtol=0)


@torch.no_grad()
def test_a_small_frame_is_the_corner_of_the_towers_own(towers):
    """The reference is transformers' network, on a large photo whose other cells are hidden."""
    detector, pixels = towers[1], torch.randn(1, 3, 128, 128)
    network, corner = detector.owlvit.vision_model, torch.arange(64).view(8, 8)[:3, :3].flatten()
    states = network.pre_layernorm(network.embeddings(pixels))[:, [0, *(1 + corner)]]
    states = network.post_layernorm(network.encoder(states).last_hidden_state)
    cells = torch.zeros(1, 64, 16)
    cells[:, corner] = detector.layer_norm(states[:, 1:] * states[:, :1])
    centres, sizes = detector.box_predictor(cells, cells.view(1, 8, 8, 16))[0, corner].split(2, 1)
    expected = torch.cat([centres - sizes / 2, centres + sizes / 2], 1) * 128

    stage = OwlCellStage(text_encoder=OwlTextEncoder(str(towers[0])), frame=Frame(48, stretch=True))
    (photo,) = stage.encode_photos(pixels[..., :48, :48], None)
    torch.testing.assert_close(48 * photo["cell_boxes"], expected.clamp(0, 48), atol=0.01, rtol=0)


def test_a_text_brings_its_own_cells_to_the_shortlist_once_each(towers):
    stage = OwlCellStage(
        text_encoder=OwlTextEncoder(str(towers[0])), frame=Frame(128, stretch=True)
    )
    boxes = torch.arange(64.0)[:, None] + torch.tensor([0, 0, 1, 1])
    boxes[61] = boxes[60]
    likeness = -torch.arange(64.0)[None, :, None].repeat(1, 1, 6) / 100
    likeness[0, [60, 61], 0] = torch.tensor([3.0, 2.0])  # The sentence's cell, and its duplicate.
    likeness[0, 50, 1], likeness[0, 40, 2] = 4.0, 9.0  # A word's cell, and padding's.
    gains = torch.tensor([[0.0, 1.0]] * 64)
    photo = {"cell_boxes": boxes, "cells": torch.arange(64), "gains": gains}
    texts = {"likeness": likeness, "mask": torch.tensor([[True, True, False]])}
    assert stage.shortlist(photo, texts, likeness[..., 0], 5).tolist() == [[60, 0, 50, 1, 2]]


def test_words_past_the_towers_sixteen_tokens_still_count(tuned, noise):
    model = mmref.load(tuned, device="cpu", exact=True)
    start = "the small red circle next to the blue one on the "
    first, second, again = model.ground(noise, [start + side for side in ("left", "right", "left")])
    assert abs(first.score - second.score) > 10 * abs(first.score - again.score)


@torch.inference_mode()
def test_a_last_colour_word_reads_no_padding(tuned, noise):
    model = mmref.load(tuned, device="cpu", exact=True)
    stage = model.backend.model.stage
    stage.colour_embeddings[0] = model.encode_texts("x").blocks[0]["queries"][0, 0, 1]
    photo = model.encode(noise).features
    alone, padded = (
        model.encode_texts(["cup x", other]).blocks[0] for other in ("mug a", "a long one")
    )
    expected = stage.list_candidates(photo, alone, 8)["evidence"][0]
    assert expected[:, -1, -1].any()
    found = stage.list_candidates(photo, padded, 8)["evidence"][0, :, : expected.shape[1]]
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.filterwarnings("ignore:TF32")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_mixed_precision_gives_finite_losses_and_gradients(tuned, scenes, tmp_path, dtype):
    config = one_step_config("rerank_owlvit_refcoco")
    choose_data(config, [str(scenes)])
    config.model, config.work_dir = read_model(tuned).description["model"], str(tmp_path)
    runner = RUNNERS.build(config)
    network, batch = runner.model.train(), next(iter(runner.train_dataloader))
    with torch.autocast("cpu", dtype), torch.backends.mkldnn.flags(enabled=False):
        losses = network(**network.data_preprocessor(batch, True), mode="loss")
    assert all(loss.isfinite() for loss in losses.values())
    sum(losses.values()).backward()
    assert all(x.grad.isfinite().all() for x in network.parameters() if x.requires_grad)


def test_the_default_path_gives_the_exact_answers_on_a_processor_with_bf16(
    tuned, noise, monkeypatch
):
    monkeypatch.setattr("mmref.deploy.acceleration.has_fast_bfloat16", lambda device: True)
    default, exact = (mmref.load(tuned, device="cpu", exact=x) for x in (False, True))
    assert default.ground(noise, ["cup", "red one"], 5) == exact.ground(
        noise, ["cup", "red one"], 5
    )


def test_another_script_is_unknown(tuned, noise):
    model = mmref.load(tuned)
    assert model.ground(noise, "the круг")[0].unknown_words == ("круг",)
    with pytest.raises(MMRefError, match="none of the words"):
        model.ground(noise, "红杯")


def test_the_towers_are_named_not_stored(tuned):
    stored = safetensors.torch.load_file(tuned / "model/model.safetensors")
    assert not [key for key in stored if _IN_A_TOWER.search(key)]


def test_cached_pools_score_as_fresh_ones(run, tuned):
    logged = json.loads(next(tuned.glob("*/vis_data/scalars.json")).read_text().splitlines()[-1])
    fresh = json.loads(run("test", "--model", tuned, "--exact", "--json").out)
    assert fresh["calibration_error"] == pytest.approx(logged["calibration_error"], abs=0.02)


def test_it_exports(run, tuned, noise, tmp_path):
    assert run("export", tmp_path, "--model", tuned).status == 0
    models = [mmref.load(folder, exact=True, device="cpu") for folder in (tmp_path, tuned)]
    assert_same_answers(*models, noise)
    assert mmref.load(tmp_path, device="cpu").backend.name == "ONNX Runtime"
    assert models[0].ground(Image.new("RGB", (1, 1)), "cup", min_score=0)[0].box == (0, 0, 1, 1)


@pytest.mark.parametrize(
    ("name", "config"), [(None, "rerank_owlvit_refcoco"), ("realtime", "rerank_realtime_refcoco")]
)
def test_the_bundled_models_are_their_configs(name, config):
    """The towers are not fetched here; the rest of the model is checked against its weights."""
    stored, recipe = read_model(locate(name)), load_config(config)
    expected = inherit_learned(recipe.model, stored.description["model"])
    assert stored.description["model"] == json.loads(json.dumps(expected))
    recipe.model = expected
    drop_pretrained(recipe)
    wanted = build_model(recipe.model).state_dict()
    shapes = {key: value.shape for key, value in wanted.items() if not _IN_A_TOWER.search(key)}
    assert {key: value.shape for key, value in stored.weights.items()} == shapes
