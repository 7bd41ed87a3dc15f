import os
import pickle

import pytest
import torch

from mmref import MMRefError
from mmref.utils.pickles import load_plain_pickle

CONTENT = [("1.jpg", [1.5, 2, 3, 4], {"sent": "purée", "crowd": None})]
WRITERS = {
    "pickle": lambda content, path: path.write_bytes(pickle.dumps(content)),
    "torch": torch.save,
    "old torch": lambda content, path: torch.save(
        content, path, _use_new_zipfile_serialization=False
    ),
}


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("writer", WRITERS)
def test_plain_data_comes_back(tmp_path, writer):
    WRITERS[writer](CONTENT, tmp_path / "data.pth")
    assert load_plain_pickle(tmp_path / "data.pth") == CONTENT


@pytest.mark.parametrize(
    "written_by_python_2",
    [
        b"(lp0\nS'caf\\xc3\\xa9'\np1\naVcaf\xe9\np2\na.",
        b"\x80\x02](U\x05caf\xc3\xa9X\5\0\0\0caf\xc3\xa9e.",
    ],
)
def test_python_2_strings_load_as_text(tmp_path, written_by_python_2):
    (tmp_path / "refs.p").write_bytes(written_by_python_2)
    assert load_plain_pickle(tmp_path / "refs.p") == ["café", "café"]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_named_function_is_refused_and_does_not_run(tmp_path, writer):
    WRITERS[writer]([MakesFolder(tmp_path / "ran")], tmp_path / "data.pth")
    with pytest.raises(MMRefError, match=r"data\.pth: it names \w+\.mkdir"):
        load_plain_pickle(tmp_path / "data.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("share", [0, 0.3, 0.6])
def test_a_cut_file_is_refused_by_name(tmp_path, writer, share):
    path = tmp_path / "data.pth"
    WRITERS[writer](CONTENT, path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(MMRefError, match=r"data\.pth"):
        load_plain_pickle(path)
