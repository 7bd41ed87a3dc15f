"""A work directory belongs to one run, and to one command at a time."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mmengine.dist import broadcast_object_list, is_main_process

from mmref.checkpoint.checkpoints import list_checkpoints
from mmref.checkpoint.model_folder import MODEL_FOLDER
from mmref.utils.errors import MMRefError
from mmref.utils.files import remove_drafts

# MMEngine's hook writes its newest checkpoint's path here, which may be anywhere.
STOCK_POINTER = "last_checkpoint"


def holds_a_run(work_dir: Path) -> bool:
    marks = (work_dir / MODEL_FOLDER, work_dir / STOCK_POINTER)
    return bool(list_checkpoints(work_dir)) or any(map(Path.exists, marks))


@contextmanager
def claimed(work_dir: Path, continues_its_run: bool) -> Iterator[None]:
    """The first process decides for all, and clears what a killed run left half written."""
    with ExitStack() as held:
        faults = [""]
        if is_main_process():
            if not _lock(work_dir, held):
                faults[0] = "is in use by another training command. Wait for it to end"
            elif not continues_its_run and holds_a_run(work_dir):
                faults[0] = "already holds a run. Continue it with a bare --resume"
            else:
                remove_drafts(work_dir)
        broadcast_object_list(faults)
        if faults[0]:
            raise MMRefError(f"{work_dir} {faults[0]}, or choose another --work-dir.")
        yield


def _lock(work_dir: Path, held: ExitStack) -> bool:
    """This kind of lock ends with its process, even if that is killed and its workers live on."""
    if sys.platform == "win32":
        return True
    file = held.enter_context((work_dir / ".lock").open("a"))
    try:
        os.lockf(file.fileno(), os.F_TLOCK, 0)
    except OSError as error:  # Any other cause is a file system without locks.
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True
