import errno

import pytest

from mmref import MMRefError
from mmref.core.files import staged


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "results.json"
    path.write_text("old")
    with pytest.raises(MMRefError, match=r"results\.json: No space"), staged(path) as draft:
        draft.write_text("ha")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(x.name, x.read_text()) for x in tmp_path.iterdir()] == [("results.json", "old")]


def test_a_folder_is_replaced_whole(tmp_path):
    for name in ("first", "second"):
        with staged(tmp_path / "model") as draft:
            draft.mkdir()
            (draft / name).touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "second"]
