import json
import os
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from mmengine.logging import HistoryBuffer

import mmref
from mmref import MMRefError
from mmref.checkpoint.checkpoints import read_checkpoint
from tests.stored.samples import NEWEST

from .parts import reads_legacy_files


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained / "model", tmp_path / "model")


def edit_description(folder, change):
    description = json.loads((folder / "config.json").read_text())
    change(description)
    (folder / "config.json").write_text(json.dumps(description))


def test_every_way_to_name_a_model_gives_the_same_one(trained, model, scene):
    assert {path.name for path in (trained / "model").iterdir()} == {
        "config.json",
        "model.safetensors",
    }
    for name in ("model", "epoch_60.pth"):
        other = mmref.load(trained / name, exact=True, device="cpu")
        assert other.ground(scene, "the leftmost shape") == model.ground(
            scene, "the leftmost shape"
        )


def test_our_checkpoints_need_no_more_than_torchs_safe_reader(trained):
    assert torch.load(trained / "epoch_60.pth", weights_only=True)["meta"]["iter"] == 240


@pytest.mark.parametrize("zipped", [True, False])
def test_mmengines_bookkeeping_is_read_as_nothing(tmp_path, zipped):
    checkpoint = {
        "state_dict": {"weight": torch.ones(2)},
        "message_hub": {"log_scalars": {"train/loss": HistoryBuffer([1.0, 2.0], [1, 1])}},
        "meta": {"palette": np.arange(3), "best": np.float64(0.5), "cfg": "raise SystemExit"},
    }
    torch.save(checkpoint, tmp_path / "detector.pth", _use_new_zipfile_serialization=zipped)
    if not (zipped or reads_legacy_files()):
        with pytest.raises(MMRefError, match=r"before PyTorch 1\.6"):
            read_checkpoint(tmp_path / "detector.pth")
        return
    loaded = read_checkpoint(tmp_path / "detector.pth")
    assert loaded["state_dict"]["weight"].tolist() == [1, 1]
    assert not isinstance(loaded["message_hub"]["log_scalars"]["train/loss"], HistoryBuffer)


def test_a_checkpoint_that_names_a_function_does_not_run_it(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"state_dict": {"weight": torch.ones(1)}, "meta": MakesFolder()}, tmp_path / "x.pth")
    with pytest.raises(MMRefError, match=r"x\.pth names \w+\.mkdir"):
        mmref.load(tmp_path / "x.pth")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "part", [{"type": "planted"}, {"type": "planted.Head"}, {"_scope_": "planted"}]
)
def test_a_model_folder_cannot_import_a_module(folder, tmp_path, monkeypatch, part):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'made')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    edit_description(folder, lambda description: description["model"]["head"].update(part))
    with pytest.raises(MMRefError, match="planted"):
        mmref.load(folder)
    assert not (tmp_path / "made").exists()


def test_a_newer_format_is_refused(folder):
    edit_description(folder, lambda description: description.update(format_version=99))
    with pytest.raises(MMRefError, match="Upgrade mmref"):
        mmref.load(folder)


def test_one_missing_tensor_fails_every_command(run, folder, scene, tmp_path):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    del weights["head.bias"]
    (folder / "model.safetensors").write_bytes(safetensors.torch.save(weights))
    for command in (["test"], ["predict", scene, "the circle"], ["export", tmp_path / "export"]):
        assert "missing: head.bias" in run(*command, "--model", folder).refusal()
    assert not (tmp_path / "export").exists()


def test_mutatts_weights_do_not_pass_for_rccfs(run, train, scenes):
    mutatt = NEWEST / "mutatt/model"
    assert (
        "do not fit this RCCF"
        in run("test", "rccf_tiny_scenes", mutatt, "--data", scenes).refusal()
    )
    options = ["--epochs", 1, "--cfg-options", "model.text_encoder.embedding_channels=4"]
    log = train("run", "--init", mutatt, *options).err
    assert "detector.rpn_head.rpn_conv.weight" in log.partition("Skipped, as they do not fit")[2]
