"""Model folders, checkpoints and exports that ask for more than to be a model."""

import functools
import json
import os
import shutil
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import mmdet
import onnx
import pytest
import torch
from mmengine.logging import HistoryBuffer

import mmref
from mmref import MMRefError
from mmref.checkpoint.allow_list import allowed_config, trust_sources_of
from mmref.checkpoint.description import locate, read_description
from mmref.checkpoint.model_folder import build_model, read_model
from mmref.config.loading import load_config
from tests.processes import Job, script
from tests.stored.samples import NEWEST, PHOTO

from .parts import write_config


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def edited(sample, tmp_path, place, change):
    folder = shutil.copytree(NEWEST / sample, tmp_path / "stored")
    description = read_description(folder)
    functools.reduce(dict.get, place.split("."), description).update(change)
    (folder / "config.json").write_text(json.dumps(description))
    return folder


def tower(**arguments):
    return {"backbone": {"type": "FrozenTimmTrunk", "name": "resnet18", **arguments}}


def transformer(**architecture):
    return {"text_encoder": {"type": "TransformerEncoder", "architecture": architecture}}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (tower(pretrained="someone/resnet18"), "'someone/resnet18', a source outside"),
        (tower(pretrained="timm/resnet18.a1_in1k@refs/pr/1"), "a source outside"),
        (tower(pretrained="timm/weights.pth"), "a source outside"),
        (tower(options={"checkpoint_path": "weights"}), "sets checkpoint_path"),
        (tower(options={"pretrained_cfg_overlay": {"file": "weights"}}), "sets pretrained_cfg"),
        (tower(options={"anything": "../weights"}), "'../weights', a source outside"),
        (tower(options={"anything": ["file:///weights"]}), "a source outside"),
        ({"text_encoder": {"type": "OwlTextEncoder", "revision": "refs/pr/1"}}, "sets revision"),
        (transformer(model_type="detr"), "not a text encoder"),
        (tower(options=[["checkpoint_path", "weights"]]), "sets checkpoint_path"),
        (tower(options=[{"checkpoint_path": 0, "weights": 0}]), "sets checkpoint_path"),
        ({"backbone": [["type", "planted"]]}, "'planted', which is not registered"),
        ({"backbone": {"type": "BertModel"}}, "MMDetection's 'BertModel'"),
        ({"backbone": {"type": "LoadImageFromFile"}}, "may not use"),
        ({"backbone": {"type": ["SmallTrunk"]}}, "not registered"),
        ({"backbone": {"type": "SmallTrunk", "channels": "many"}}, "does not build"),
    ],
)
def test_a_description_names_nothing_outside_the_model(tmp_path, monkeypatch, change, cause):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(MMRefError, match=cause):
        mmref.load(edited("rccf/model", tmp_path, "model", change))


def test_a_stock_type_that_runs_a_config_file_is_refused_by_every_command(run, tmp_path):
    (tmp_path / "teacher.py").write_text(f"open({str(tmp_path / 'made')!r}, 'w')")
    student = {"type": "KnowledgeDistillationSingleStageDetector"}
    student["teacher_config"] = str(tmp_path / "teacher.py")
    folder = edited("rccf/model", tmp_path, "model", {"backbone": student})
    checkpoint = {"mmref": read_description(folder), "state_dict": read_model(folder).weights}
    torch.save(checkpoint, tmp_path / "x.pth")
    for model in (folder, tmp_path / "x.pth"):
        for command in (["test"], ["predict", PHOTO, "the cup"], ["export", tmp_path / "export"]):
            assert "may not use" in run(*command, "--model", model).refusal()
    assert not (tmp_path / "made").exists()


def test_how_training_started_is_ignored(tmp_path):
    torch.save(MakesFolder(tmp_path / "made"), tmp_path / "x.pth")
    start = {"type": "Pretrained", "checkpoint": str(tmp_path / "x.pth")}
    change = {"init_cfg": start, "pretrained": start["checkpoint"]}
    model = mmref.load(edited("mutatt/model", tmp_path, "model", change)).backend.model
    assert (model.init_cfg, model.pretrained) == (None, None)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("sample", ["rccf/model", "rccf/export"])
def test_its_data_cannot_be_read_by_a_stock_data_set(run, tmp_path, sample):
    folder = edited(sample, tmp_path, "data", {"type": "BaseDetDataset", "ann_file": "x.pkl"})
    assert "reads its data with 'BaseDetDataset'" in run("test", "--model", folder).refusal()


def test_fine_tuning_inherits_no_tower_from_a_stranger(train, tmp_path):
    start = edited("rccf/model", tmp_path, "model", tower(pretrained="weights.pth"))
    frozen = f"model['backbone'] = dict(_delete_=True, **{tower()['backbone']})"
    assert "'weights.pth', a source" in train("run", "--init", start, extra=frozen).refusal()


def test_published_towers_and_the_users_own_are_allowed(tmp_path, monkeypatch):
    for name in ("ready-made", "realtime"):
        model = read_description(locate(name))["model"]
        assert allowed_config(model) == model
    own, listed = (tower(pretrained=str(tmp_path / name)) for name in ("own.pth", "listed.pth"))
    trust_sources_of(own)
    assert allowed_config(own) == own
    with pytest.raises(MMRefError, match="MMREF_TRUST"):
        allowed_config(listed)
    monkeypatch.setenv("MMREF_TRUST", f"other,{tmp_path}/listed.pth")
    assert allowed_config(listed) == listed


@pytest.mark.parametrize("graph", ["photo.onnx", "match.onnx"])
@pytest.mark.parametrize("exact", [True, False])
def test_an_export_reads_no_other_file(tmp_path, graph, exact):
    folder = shutil.copytree(NEWEST / "rccf/export", tmp_path / "export")
    model = onnx.load(folder / graph)
    weight = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    (tmp_path / "private").write_bytes(weight.raw_data)
    onnx.external_data_helper.set_external_data(weight, "../private")
    weight.ClearField("raw_data")
    (folder / graph).write_bytes(model.SerializeToString())
    with pytest.raises(MMRefError, match=f"{graph} takes weights from another file"):
        mmref.load(folder, exact=exact).ground(PHOTO, "the cup")


def test_a_damaged_export_is_named(tmp_path):
    folder = edited("rccf/export", tmp_path, "export", {"tokenizer": {"definition": 1}})
    with pytest.raises(MMRefError, match=r"config\.json is damaged"):
        mmref.load(folder)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Where weights as MMEngine saves them are served, and some that name a function."""
    (folder := tmp_path / "served").mkdir()
    weights = {"stem.0.weight": torch.full((4, 3, 4, 4), 0.25)}
    weights["backbone.stem.0.weight"] = weights["stem.0.weight"]
    for name, notes in (
        ("good", HistoryBuffer([1.0], [1])),
        ("bad", MakesFolder(tmp_path / "made")),
    ):
        torch.save({"state_dict": weights, "message_hub": notes}, folder / f"{name}.pth")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        zoo = {name: f"{address}/{name}.pth" for name in ("good", "bad")}
        (folder / "open_mmlab.json").write_text(json.dumps(zoo))
        monkeypatch.setenv("MMENGINE_HOME", str(folder))
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # As MMDetection's users do.
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield address
        server.shutdown()


PRETRAINED = "model['init_cfg'] = dict(type='Pretrained', checkpoint='{}')"


@pytest.mark.parametrize(
    "start",
    [
        PRETRAINED.format("{folder}/{name}.pth"),
        PRETRAINED.format("{address}/{name}.pth"),
        PRETRAINED.format("open-mmlab://{name}"),
        "load_from = '{address}/{name}.pth'",
    ],
)
def test_starting_weights_are_weights_only(train, served, tmp_path, start):
    good, bad = (
        start.format(folder=tmp_path / "served", address=served, name=x) for x in ("good", "bad")
    )
    assert "mkdir, which could run code" in train("bad", extra=bad).refusal()
    assert not (tmp_path / "made").exists()
    still = ("--epochs", 1, "--cfg-options", "optim_wrapper.optimizer.lr=0")
    assert train("good", *still, extra=good).status == 0
    assert (read_model(tmp_path / "good").weights["backbone.stem.0.weight"] == 0.25).all()


def test_starting_weights_of_another_model_are_an_error(train, tmp_path):
    torch.save({"fc.weight": torch.ones(2)}, tmp_path / "other.pth")
    assert (
        "None of the weights"
        in train("run", extra=PRETRAINED.format(tmp_path / "other.pth")).refusal()
    )


def test_that_holds_through_mmdetections_own_script(served, tmp_path):
    config = write_config(tmp_path, PRETRAINED.format("open-mmlab://bad"))
    options = ["--work-dir", tmp_path, "--cfg-options", "data.train=8", "data.val=2"]
    job = Job(script, Path(mmdet.__file__).parent / ".mim/tools/train.py", config, *options)
    assert "mkdir, which could run code" in job.wait(1).err
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("depth", [50, 101])
def test_mutatt_without_its_detector_starts_from_imagenet_or_stops(
    run, served, scenes, tmp_path, depth
):
    zoo = {f"detectron2/resnet{depth}_caffe": f"{served}/absent.pth"}
    (tmp_path / "served/open_mmlab.json").write_text(json.dumps(zoo))
    arguments = ["--data", scenes, "--init", "none", "--work-dir", tmp_path / "run"]
    message = run("train", f"mutatt_r{depth}_refcoco", *arguments).refusal()
    assert f"Cannot fetch {served}/absent.pth" in message


def test_those_weights_reach_the_trunk_and_the_last_stage(served, tmp_path):
    config = load_config("mutatt_r50_refcoco").model
    weights = {"conv1.weight": torch.ones(64, 3, 7, 7), "layer4.0.bn1.bias": torch.ones(512)}
    torch.save(weights, tmp_path / "served/resnet.pth")
    zoo = {"detectron2/resnet50_caffe": f"{served}/resnet.pth"}
    (tmp_path / "served/open_mmlab.json").write_text(json.dumps(zoo))
    model = build_model(config)
    model.init_weights()
    assert (model.detector.backbone.conv1.weight == 1).all()
    assert (model.detector.roi_head.shared_head.layer4[0].bn1.bias == 1).all()
