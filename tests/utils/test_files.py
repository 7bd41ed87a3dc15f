import errno
import itertools
import os
import signal

import pytest

from mmref import MMRefError
from mmref.utils import files
from mmref.utils.files import staged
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


def killed_at_call(number, path, can_exchange):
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
    files._exchange = dying(files._exchange) if can_exchange else lambda *paths: False
    write_folder(path, "new")


@pytest.mark.parametrize(
    ("can_exchange", "number", "visible"),
    [
        (True, 1, {"model": "new"}),
        (True, 2, {"model": "new"}),
        (False, 1, {"model.previous": "old"}),
        (False, 2, {"model": "new", "model.previous": "old"}),
        (False, 3, {"model": "new"}),
    ],
)
def test_a_kill_never_loses_or_hides_a_folder(tmp_path, can_exchange, number, visible):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/old").touch()
    Job(killed_at_call, number, tmp_path / "model", can_exchange).wait(-signal.SIGKILL)
    assert len(list(tmp_path.glob(".partial-*"))) == 1
    write_folder(tmp_path / "other", "file")
    found = {x.parent.name.partition("-")[0]: x.name for x in tmp_path.glob("*/*")}
    assert found == {**visible, "other": "file"}


def test_a_draft_that_is_being_written_is_left_alone(tmp_path):
    with staged(tmp_path / "slow") as draft:
        draft.write_text("whole")
        Job(write_folder, tmp_path / "quick", "file").wait()
    assert (tmp_path / "slow").read_text() == "whole"
