"""Input past each limit is refused by a process that has little memory and time to spare."""

import functools
import io
import json
import pickle
import shutil
import struct
import zipfile
import zlib

import pytest
import torch

from mmref.checkpoint.description import read_description
from mmref.utils.errors import MMRefError
from mmref.utils.pickles import load_plain_pickle
from tests.processes import Job, command, with_little_room
from tests.stored.samples import NEWEST, PHOTO, TABLE

MODEL = NEWEST / "rccf/model"
PLUGIN = ("--plugin", "tests.stored.parts")


def refusal(*arguments):
    job = Job(with_little_room, command, *arguments).wait(1)
    assert "Traceback" not in job.err
    return job.err.partition("mmref: error: ")[2] or job.out


def hollow(path, size, start=b""):
    """A file that takes no room on the disk."""
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


def test_photos(tmp_path):
    png = bytearray(PHOTO.read_bytes())
    png[16:24] = struct.pack(">II", 12500, 12001)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "wide.png").write_bytes(png)
    heavy = hollow(tmp_path / "heavy.webp", 2**30 + 1, b"RIFF\0\0\0\0WEBPVP8 ")
    for photo, limit in ((tmp_path / "wide.png", "150,000,000"), (heavy, "1,073,741,824")):
        message = refusal("predict", photo, "the cup", "--model", MODEL)
        assert photo.name in message and limit in message


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        (["cup " * 129], "limit is 128"),
        (["a" * 10**7], "limit is 2,000"),
        (["cup"] * 10_001, "limit is 10,000"),
        (["cup", "--top-k", 1001], "from 1 to 1000"),
    ],
    ids=["words", "characters", "expressions", "top-k"],
)
def test_texts(arguments, limit):
    assert limit in refusal("predict", PHOTO, *arguments, "--model", MODEL)


def test_files(tmp_path):
    large = hollow(tmp_path / "large.json", 2**31 + 1)
    assert "2,147,483,648" in refusal("check", large)
    testing = ["test", "--model", NEWEST / "mutatt/model", "--data", TABLE, *PLUGIN]
    assert "2,147,483,648" in refusal(*testing, "--candidates", large)
    hollow(tmp_path / "config.json", 2**26 + 1)
    assert "67,108,864" in refusal("test", "--model", tmp_path)


def zipped(program):
    """As torch.save lays a file out, but compressed."""
    saved, packed = io.BytesIO(), io.BytesIO()
    torch.save({}, saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, program if name.endswith("data.pkl") else old.read(name))
    return packed.getvalue()


def doubled(kind):
    return functools.reduce(lambda inner, _: kind([inner, inner]), range(60), kind(["x" * 999]))


BOMBS = {
    "a far memo slot": lambda: b"\x80\2]r\xff\xff\xff\x7f.",
    "a zip of empty lists": lambda: zipped(b"\x80\2" + b"]" * 2 * 10**7 + b"."),
    "one list many times": lambda: pickle.dumps(doubled(list), 2),
    "a key without end": lambda: b"\x80\2}" + pickle.dumps(doubled(tuple), 2)[2:-1] + b"Ns.",
    "a key too deep to hash": lambda: b"\x80\2})" + b"\x85" * 10**6 + b"Ns.",
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_pickles(tmp_path, bomb):
    (tmp_path / "bomb.pth").write_bytes(BOMBS[bomb]())
    assert "far more memory or time" in refusal("check", tmp_path / "bomb.pth")


def test_a_zipped_pickle_is_bounded_where_no_trial_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr("mmref.utils.pickles.run_in_sandbox", lambda *arguments: None)
    monkeypatch.setattr("mmref.utils.pickles.MAX_FILE_BYTES", 999)
    (tmp_path / "rows.pth").write_bytes(zipped(pickle.dumps("x" * 999, 2)))
    with pytest.raises(MMRefError, match="unpacks to over 999 bytes"):
        load_plain_pickle(tmp_path / "rows.pth")


def test_checkpoints(tmp_path):
    path, weights = tmp_path / "bomb.pth", {"weight": torch.ones(1)}
    path.write_bytes(zipped(b"\x80\2c__builtin__\nbytearray\nJ\xff\xff\xff\x7f\x85R."))
    assert "far more memory or time" in refusal("test", "--model", path)
    torch.save({"mmref": {"format_version": 1, "x": doubled(list)}, "state_dict": weights}, path)
    assert "2,000,000 values" in refusal("test", "--model", path)
    for hollow_weight in (torch.ones(1).expand(10**12), torch.empty(10**12, device="meta")):
        torch.save({"weight": hollow_weight}, path)
        assert "holds no model weights" in refusal("test", "--model", path)


@pytest.mark.parametrize(
    ("place", "change", "cause"),
    [
        ("model.frame", {"size": 4112}, "1 to 4096"),
        ("model.text_encoder", {"hidden_channels": 10**9}, "limit is 1,048,576"),
        ("model.text_encoder", {"hidden_channels": 10**5}, "far more than its stored weights"),
        ("model.detector.data_preprocessor", {"pad_size_divisor": 10**5}, "limit is 1,024"),
        ("data", {"type": "SceneDataset", "train": 10**9}, "limit is 100,000"),
    ],
)
def test_sizes_in_a_description(tmp_path, place, change, cause):
    folder = shutil.copytree(NEWEST / "mutatt/model", tmp_path / "model")
    description = read_description(folder)
    description["data"]["path"] = str(TABLE)
    functools.reduce(dict.get, place.split("."), description).update(change)
    (folder / "config.json").write_text(json.dumps(description))
    assert cause in refusal("test", "--model", folder, *PLUGIN)
