import errno
import itertools
import os
import signal

import pytest

from mmref import MMRefError
from mmref.utils.files import remove_drafts, staged
from tests.processes import Job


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


def write_folder(path, name):
    with staged(path) as draft:
        draft.mkdir()
        (draft / name).touch()


def killed_at_call(number, path):
    """Dies just after that many calls that move or remove anything."""
    calls = itertools.count(1)

    def dying(function):
        def call(*arguments, **options):
            result = function(*arguments, **options)
            if next(calls) == number:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return call

    os.rename, os.unlink = dying(os.rename), dying(os.unlink)
    write_folder(path, "new")


@pytest.mark.parametrize(
    ("number", "visible"),
    [
        (1, {"model.previous": "old"}),
        (2, {"model": "new", "model.previous": "old"}),
        (3, {"model": "new"}),
    ],
)
def test_a_kill_never_loses_or_hides_a_folder(tmp_path, number, visible):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/old").touch()
    Job(killed_at_call, number, tmp_path / "model").wait(-signal.SIGKILL)
    assert len(list(tmp_path.glob(".partial-*"))) == 1
    remove_drafts(tmp_path)
    found = {x.parent.name.partition("-")[0]: x.name for x in tmp_path.glob("*/*")}
    assert found == visible
