"""The folder's labels.csv: read again when others change it, and replaced whole at each change."""

import hashlib
import heapq
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from mmref.datasets.sources import FOLDER_TABLE
from mmref.datasets.writers.editing import EditableTable, Label
from mmref.serve.folder import PhotoFolder
from mmref.serve.limits import BusyError
from mmref.utils.errors import MMRefError
from mmref.utils.files import MAX_FILE_BYTES, check_file_size, staged

Photos = Mapping[str, Sequence[Label]]


class StaleError(Exception):
    """The labels were changed elsewhere since they were read."""


def version_of(labels: Sequence[Label]) -> str:
    return hashlib.sha1(repr(labels).encode()).hexdigest()


class LabelStore:
    """Safe in any thread. While the table cannot be read or written, it raises `BusyError`."""

    def __init__(self, folder: PhotoFolder) -> None:
        self.folder, self._turn = folder, threading.RLock()
        self._claim = FileLock(folder.inside(f".{FOLDER_TABLE}.lock"), thread_local=False)
        self._stamp: tuple | None = None
        self._saved: dict[str, set[str]] = {}  # The ids that this process has written, by photo.
        self._backup: Path | None = None
        self._refresh()

    def __enter__(self) -> Self:
        try:
            self._claim.acquire(blocking=False)
        except Timeout:
            raise MMRefError(
                f"Another `mmref label` is running on {self.folder.root}. Use its page, or stop it."
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._claim.release()

    def read(self, photos: Iterable[str]) -> dict[str, list[Label]]:
        with self._current() as table:
            return {photo: list(table.labels.get(photo, {}).values()) for photo in photos}

    def update(self, photos: Iterable[str], change: Callable[[Photos], Photos]) -> Photos:
        """Replace these photos' labels by what `change` makes of them, on the disk too."""
        with self._turn:
            old = self.read(photos)
            changed = {photo: new for photo, new in change(old).items() if new != old[photo]}
            if changed:
                self._write(changed)
            return self.read(old)

    def overview(self, since: str) -> dict:
        """The counts of labels and of unreviewed ones, unless the revision is still `since`."""
        with self._current() as table:
            notes = []
            if self._backup and self._backup.exists():
                notes += [
                    f"Another program took labels out of {FOLDER_TABLE}. To get them back, drop "
                    f"{self._backup.name} here. If not, delete that file."
                ]
            if count := table.unusable:
                rows = f"{count:,} row{'s' * (count > 1)}"
                notes += [f"{rows} of {FOLDER_TABLE} cannot be shown. `mmref check` says why."]
            if left_out := self.folder.left_out:
                notes += [f"Left out: {len(left_out):,}. {left_out[0]}"]
            reply: dict = {"revision": self._revision, "notes": notes}
            if since != self._revision:
                reply["counts"] = [
                    (photo, len(labels), sum(x.doubt is not None for x in labels.values()))
                    for photo, labels in table.labels.items()
                    if labels and photo in self.folder.sizes
                ]
            return reply

    def photos(self) -> list[str]:
        """The folder's, less the pictures that the table names as masks."""
        with self._current() as table:
            labels = (label for labels in table.labels.values() for label in labels.values())
            cells = (x.mask for label in labels for x in label.objects if x.mask[:1] not in "[{")
            masks = {cell.replace("\\", "/").removeprefix("./") for cell in cells}
            return [name for name in self.folder.sizes if name not in masks]

    def least_sure(self, count: int) -> list[dict]:
        with self._current() as table:
            doubted = (
                (label.doubt, photo, label.id)
                for photo, labels in table.labels.items()
                for label in labels.values()
                if label.doubt is not None and photo in self.folder.sizes
            )
            worst = heapq.nlargest(count, doubted, key=lambda entry: entry[0])
            return [{"photo": photo, "id": name} for _, photo, name in worst]

    @contextmanager
    def _current(self) -> Iterator[EditableTable]:
        with self._turn:
            try:
                self._refresh()
            except (MMRefError, OSError) as error:
                raise BusyError(str(error)) from error
            yield self._table

    def _stamp_now(self) -> tuple:
        if not (file := self.folder.inside(FOLDER_TABLE)).exists():
            return ()
        check_file_size(file, MAX_FILE_BYTES, "Divide the photos among several folders.")
        status = file.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _refresh(self) -> None:
        while (stamp := self._stamp_now()) != self._stamp:  # Also if it changed while being read.
            table = EditableTable(self.folder.inside(FOLDER_TABLE))
            if any(ids - table.labels.get(photo, {}).keys() for photo, ids in self._saved.items()):
                self._back_up()
            self._table, self._stamp, self._revision = table, stamp, secrets.token_hex(8)

    def _back_up(self) -> None:
        """A spreadsheet saves the table as it was when opened, which looks just like deleting."""
        self._backup = self.folder.inside(f"labels-before-{time.strftime('%Y%m%d-%H%M%S')}.csv")
        with staged(self._backup) as draft:
            draft.write_bytes(self._table.content)
        self._saved.clear()

    def _write(self, photos: Photos) -> None:
        table, file = self._table, self.folder.inside(FOLDER_TABLE)
        old = {photo: table.labels.get(photo, {}) for photo in photos}
        self._stamp = None  # If this fails, the table in memory is not the one on the disk.
        content = table.put(photos)
        try:
            with staged(file) as draft:
                draft.write_bytes(content)
                if file.exists():
                    shutil.copymode(file, draft)
                if (file.read_bytes() if file.exists() else b"") != table.content:
                    raise StaleError(f"{FOLDER_TABLE} was changed meanwhile.")
        except MMRefError as error:
            raise BusyError(f"{error} Close it in other programs, or make room.") from error
        table.content, self._revision = content, secrets.token_hex(8)
        self._stamp = self._stamp_now()
        for photo, labels in photos.items():
            ours = self._saved.get(photo, set())
            self._saved[photo] = {x.id for x in labels if x.id in ours or x.id not in old[photo]}
