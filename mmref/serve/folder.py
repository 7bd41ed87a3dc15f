"""The photos of the folder that is being labelled. No path here leads out of it."""

import io
import itertools
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from PIL import Image

from mmref.datasets.writers.table import check_table_name
from mmref.serve.schemas import SentFile
from mmref.utils.errors import MMRefError
from mmref.utils.files import staged
from mmref.utils.photo_formats import PHOTO_SUFFIXES, looks_like_photo, readable_formats
from mmref.utils.photos import photo_size, read_photo

_UNPORTABLE = re.compile(r'[\x00-\x1f<>:"|?*]|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))', re.I)
_NAME_BYTES = 200


class PhotoFolder:
    """A photo's name is its path from `root`, with forward slashes.

    Attributes:
        sizes: The bytes of each photo by its name, in the order that people count in.
        left_out: Why each of the other photos is not among them.
    """

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise MMRefError(f"{root} is not a folder. Name a folder of photos, or an empty one.")
        self.root, self._changing = root.resolve(), threading.Lock()
        self.sizes: dict[str, int] = {}
        self.left_out: list[str] = []
        self.scan()

    def scan(self) -> None:
        with self._changing:
            sizes, left_out = {}, []
            for name in self._names():
                try:
                    check_table_name(Path(name))
                    path = self.root / name
                    sizes[name] = (self.inside(name) if path.is_symlink() else path).stat().st_size
                except (MMRefError, OSError) as error:
                    left_out.append(str(error).encode(errors="backslashreplace").decode())
            self.sizes = {name: sizes[name] for name in sorted(sizes, key=_counting_order)}
            self.left_out = left_out

    def _names(self) -> Iterator[str]:
        for parent, folders, files in os.walk(self.root):  # It follows no link to a folder.
            folders[:] = [name for name in folders if name[0] != "."]
            place = Path(parent)
            prefix = "" if place == self.root else f"{place.relative_to(self.root).as_posix()}/"
            links = [name for name in folders if (place / name).is_symlink()]
            yield from (prefix + x for x in links if not self._holds(place / x))  # To be told of.
            yield from (prefix + x for x in files if x[0] != "." and looks_like_photo(place / x))

    def _holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.root)

    def inside(self, name: str) -> Path:
        if "\0" in name or not self._holds(self.root / name):
            raise MMRefError(f"{name!r} leads out of the folder. Copy it into the folder.")
        return self.root / name

    def path(self, name: str) -> Path:
        if name not in self.sizes or not (path := self.inside(name)).is_file():
            raise MMRefError(f"The folder has no photo {name!r} now. Reload the page.")
        return path

    def read(self, name: str) -> SentFile:
        photo_size(path := self.path(name))  # It refuses what is too large to read.
        return SentFile(name, path.read_bytes())

    def picture(self, name: str, side: int) -> bytes:
        """The upright photo as a JPEG that any browser shows, at most `side` pixels long."""
        photo_size(path := self.path(name))
        with Image.open(path, formats=readable_formats()) as image:
            image.draft(None, (side, side))
            photo = read_photo(image)
            photo.thumbnail((side, side))
            photo.save(file := io.BytesIO(), "JPEG", quality=90)
        return file.getvalue()

    def add(self, photo: SentFile) -> str:
        """The name of this photo in the folder, to which it is copied if it is new there."""
        with photo.named_in_errors():
            photo_size(photo.content)
        parts = [x for x in map(_portable, re.split(r"[/\\]", photo.name)) if x] or ["photo"]
        wanted = PurePosixPath(*parts[-8:])
        with self._changing:
            for name, size in self.sizes.items():
                is_alike = size == len(photo.content) and self.inside(name).is_file()
                if is_alike and self.read(name).content == photo.content:
                    return name
            if wanted.suffix.lower() not in PHOTO_SUFFIXES:
                kind = Image.open(io.BytesIO(photo.content)).format or ""
                wanted = wanted.with_name(f"{wanted.name}.{kind.lower()}")
            numbered = (wanted.with_stem(f"{wanted.stem}-{n}") for n in itertools.count(2))
            names = map(str, itertools.chain([wanted], numbered))
            name = next(x for x in names if not os.path.lexists(self.root / x))
            with staged(self.inside(name)) as draft:
                draft.write_bytes(photo.content)
            self.sizes = {**self.sizes, name: len(photo.content)}
        return name


def _portable(part: str) -> str:
    """A name for a file or a folder that every system takes, and that is not hidden."""
    part = part.encode(errors="replace")[-_NAME_BYTES:].decode(errors="ignore")
    return _UNPORTABLE.sub("_", re.sub(r"^[.\s]+|[.\s]+$", "", part))


def _counting_order(name: str) -> tuple[str, str]:
    """2.jpg comes before 10.jpg."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name
