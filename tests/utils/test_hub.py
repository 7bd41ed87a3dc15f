"""Fetching a tower, from a stand-in for the Hub that fills a cache of the Hub's own layout."""

import fnmatch
import shutil

import huggingface_hub
import pytest
import safetensors.torch
import torch

from mmref import MMRefError
from mmref.checkpoint import hub
from mmref.checkpoint.inheritance import inherit_learned
from mmref.models import FrozenTimmTrunk, OwlTextEncoder
from tests.small_owlvit import save_small_owlvit

COMMIT = "a" * 40


class Hub:
    def __init__(self, source, cache):
        self.source, self.cache, self.is_online, self.requests = source, cache, True, []

    def snapshot(self, name=hub.OWLVIT):
        return self.cache / f"models--{name.replace('/', '--')}/snapshots/{COMMIT}"

    def download(self, name, revision, allow_patterns, force_download, ignore_patterns):
        self.requests.append((name, revision))
        if not self.is_online:
            raise ConnectionError("no route")
        folder = self.snapshot(name)
        for place in (folder, folder.parents[1] / "refs"):
            place.mkdir(parents=True, exist_ok=True)
        (folder.parents[1] / "refs/main").write_text(COMMIT)
        for file in self.source.iterdir():
            is_wanted = any(fnmatch.fnmatch(file.name, pattern) for pattern in allow_patterns)
            if is_wanted and (force_download or not (folder / file.name).exists()):
                shutil.copy(file, folder)
        return str(folder)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    save_small_owlvit(folder)
    return folder


@pytest.fixture
def remote(source, tmp_path, monkeypatch):
    remote = Hub(source, tmp_path / "cache")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(remote.cache))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", remote.download)
    pin = hub.Pin(COMMIT, hub.weights_digest(source / "model.safetensors"))
    monkeypatch.setitem(hub.PINS, hub.OWLVIT, pin)
    return remote


@pytest.fixture
def another(source, tmp_path):
    folder = shutil.copytree(source, tmp_path / "another")
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    weights["box_head.dense0.weight"] = weights["box_head.dense0.weight"] + 1
    (folder / "model.safetensors").unlink()
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    return folder


def pieces(name=hub.OWLVIT):
    return OwlTextEncoder(name).tokenizer.pieces("cup")


def test_a_tower_is_fetched_whole_at_its_pin_and_never_asked_for_again(remote):
    assert pieces() == ["c", "u", "p</w>"]
    assert set(remote.requests) == {(hub.OWLVIT, COMMIT)}
    remote.requests.clear()
    assert pieces() == ["c", "u", "p</w>"]
    assert not remote.requests
    assert not huggingface_hub.utils.are_progress_bars_disabled()


def test_an_unpinned_tower_is_pinned_by_the_model_that_is_trained_on_it(remote):
    assert OwlTextEncoder.learn({"pretrained": "team/owl"}, []) == {"revision": COMMIT}
    remote.is_online = False
    assert pieces("team/owl") == ["c", "u", "p</w>"]


@pytest.mark.parametrize("file", ["tokenizer.json", "config.json", "model.safetensors"])
@pytest.mark.parametrize("kept", [None, 0, 100])
def test_a_half_filled_cache_is_refused_offline_and_mends_itself_online(remote, file, kept):
    path = shutil.copytree(remote.source, remote.snapshot()) / file
    path.unlink()
    if kept is not None:
        path.write_bytes((remote.source / file).read_bytes()[:kept])
    remote.is_online = False
    with pytest.raises(MMRefError, match=r"Connect to huggingface\.co"):
        pieces()
    remote.is_online = True
    assert pieces() == ["c", "u", "p</w>"]


def test_a_folder_that_lacks_its_tokeniser_or_a_tensor_is_refused(another):
    weights = safetensors.torch.load_file(another / "model.safetensors")
    del weights["box_head.dense0.bias"]
    (another / "model.safetensors").unlink()
    safetensors.torch.save_file(weights, another / "model.safetensors")
    with pytest.raises(MMRefError, match=r"lacks 1 tensors, such as box_head\.dense0\.bias"):
        pieces(str(another))
    (another / "tokenizer.json").unlink()
    with pytest.raises(MMRefError, match=r"lacks tokenizer\.json"):
        pieces(str(another))


def test_a_folder_of_towers_needs_no_network(remote, tmp_path, monkeypatch):
    import timm

    shutil.copytree(remote.source, tmp_path / "towers" / hub.OWLVIT)
    network, folder = timm.create_model("test_resnet"), tmp_path / "towers/timm/small"
    folder.mkdir(parents=True)
    safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    monkeypatch.setenv("MMREF_TOWERS", str(tmp_path / "towers"))
    assert pieces() == ["c", "u", "p</w>"]
    trunk = FrozenTimmTrunk("test_resnet", "timm/small")
    assert torch.equal(trunk.network.layer1[0].conv1.weight, network.layer1[0].conv1.weight)
    assert not remote.requests


def test_a_copy_stands_in_only_for_the_tower_that_it_holds(remote, another, monkeypatch):
    monkeypatch.setenv("MMREF_OWLVIT", str(another))
    with pytest.raises(MMRefError, match="another model's weights"):
        pieces()
    assert hub.fetch("team/owl", None, hub.SAFETENSORS) == remote.snapshot("team/owl")


def test_a_trained_head_is_not_put_on_another_tower_than_the_config_names(remote, another):
    def named(name, **more):
        return {"text_encoder": {"type": "OwlTextEncoder", "pretrained": name, **more}}

    trained = named(hub.OWLVIT, revision=COMMIT)
    assert inherit_learned(named(hub.OWLVIT), trained) == trained
    copy = named(str(remote.source))
    assert inherit_learned(copy, trained) == copy
    for config in (named("team/owl"), named(str(another)), named(hub.OWLVIT, revision="b" * 40)):
        with pytest.raises(MMRefError, match="but the model was trained on google/owlvit"):
            inherit_learned(config, trained)
