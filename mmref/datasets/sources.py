"""From what a user calls DATA to the sets in it, and to the folders of their photos."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mmref.datasets.readers import refer
from mmref.datasets.readers.formats import read_annotations
from mmref.datasets.readers.raw import MALFORMED, Annotations, describe, is_held_out
from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath
from mmref.utils.garbage import collection_paused

COCO_SETS = ("refcoco", "refcoco+", "refcocog")
COCO_PHOTOS = "images/mscoco/images/train2014"
FOLDER_TABLE = "labels.csv"  # Where `mmref label` keeps a folder's labels.

_COLLECTION_FOLDERS = [
    COCO_PHOTOS,
    "mscoco/images/train2014",
    "train2014",
    "images/train2014",
    "coco/train2014",
    "images/saiapr_tc-12",
    "saiapr_tc-12",
]
_PROBED_PHOTOS = 32


@dataclass(frozen=True)
class Source:
    """One set: its annotations, and the folder of photos that the user named, if any."""

    name: str
    annotations: Annotations
    images: Path | None

    def locate(self, names: Sequence[str]) -> list[str]:
        """The absolute path of each photo, in the usual place that holds the most of them."""
        probes = names[:: len(names) // _PROBED_PHOTOS + 1]

        def found(place: tuple[Path, bool]) -> int:
            return sum(map(os.path.isfile, _paths(*place, probes)))

        return _paths(*max(self._places(), key=found), names)

    def files(self) -> Iterator[StrPath]:
        """The annotation files, and the photos and masks of every split."""
        yield self.annotations.file
        if self.annotations.kind == "refer":
            yield self.annotations.file.with_name(refer.INSTANCES)
            yield from refer.schemes_in(self.annotations.file.parent).values()
        for split in self.annotations.splits:
            raw_records = self.annotations.raw_records(split)
            yield from self.locate([raw.name for raw in raw_records])
            masks = (x for raw in raw_records for rows in raw.masks.values() for _, x in rows)
            yield from (mask for mask in masks if isinstance(mask, Path))

    def _places(self) -> list[tuple[Path, bool]]:
        """Each folder that may hold the photos, and whether it nests them as ImageCLEF does."""
        file, kind = self.annotations.file.absolute(), self.annotations.kind
        if kind == "table":
            return [(self.images or file.parent, False)]
        usual = _COLLECTION_FOLDERS
        if kind == "coco":  # The photos of annotations/instances_val2017.json are in val2017/.
            part = file.stem.rpartition("_")[2]
            usual = [part, f"images/{part}", *usual]
        if self.images:
            folders = [self.images / folder for folder in ("", *usual)]
        else:
            shared = [up / folder for up in file.parents[:3] for folder in usual]
            own = [file.parent, file.parent / "images", file.parent.parent / "images"]
            folders = [file.parent.parent / COCO_PHOTOS, *own] if kind == "refer" else own
            folders += shared
        return [(folder, nested) for nested in (False, True) for folder in folders]


def _paths(folder: Path, nested: bool, names: Sequence[str]) -> list[str]:
    if nested:
        names = [_nested_name(name) for name in names]
    base = str(folder.resolve())
    # Strings, since a Path for each photo would take longer than reading its annotations.
    return [os.path.normpath(os.path.join(base, name)) for name in names]  # noqa: PTH118


def _nested_name(name: str) -> str:
    number = name.partition(".")[0]
    return f"{int(number) // 1000:02}/images/{name}" if number.isdecimal() else name


def open_sources(
    path: StrPath | Sequence[StrPath],
    sets: str | Sequence[str] | None = None,
    scheme: str | None = None,
    images: StrPath | None = None,
    with_masks: bool = False,
) -> list[Source]:
    """Read the sets that `path` stands for.

    Args:
        path: A refer root, one set's folder, an annotation file, a labelled folder, or a list.
        sets: The sets to take from a root; all by default. Ignored for other paths.
        scheme: The split scheme of refer sets; unc or else umd by default.
        images: The folder of the photos, if they are not in a usual place.
        with_masks: Read the objects' masks too.
    """
    if images is not None and not Path(images).expanduser().is_dir():
        raise MMRefError(f"The folder of photos {images} does not exist. Check --images.")
    folder = None if images is None else Path(images).expanduser()
    paths = [path] if isinstance(path, str | os.PathLike) else path
    wanted = [sets] if isinstance(sets, str) else sets
    found = (file for each in paths for file in _files(Path(each).expanduser(), wanted, scheme))
    files = list({file.resolve(): file for file in found}.values())
    if not files:
        raise MMRefError("No data is named. Pass --data with a refer root or an annotation file.")
    names = [
        file.absolute().parent.name if refer.is_refs_file(file) else file.stem for file in files
    ]
    return [
        Source(
            name if names.count(name) == 1 else str(file),
            read_annotations(file, with_masks),
            folder,
        )
        for name, file in zip(names, files, strict=True)
    ]


def _files(path: Path, sets: Sequence[str] | None, scheme: str | None) -> list[Path]:
    if not path.exists():
        raise MMRefError(
            f"{path} does not exist. Name a refer root, one set's folder or an annotation file; "
            "`mmref download` fetches the official sets."
        )
    if not path.is_dir():
        return [path]
    if refer.schemes_in(path):
        return [refer.refs_file(path, scheme)]
    if (path / FOLDER_TABLE).is_file():
        return [path / FOLDER_TABLE]
    return [refer.refs_file(folder, scheme) for folder in _set_folders(path, sets)]


def _set_folders(root: Path, sets: Sequence[str] | None) -> list[Path]:
    folders = sorted(filter(refer.schemes_in, root.glob("[!.]*/")))
    present = {folder.name.casefold(): folder for folder in folders}
    if not present:
        raise MMRefError(
            f"{root} holds no refer set, such as refcoco/refs(unc).p. "
            "For a table, name the file itself; `mmref download` fetches the official sets."
        )
    if missing := [name for name in sets or () if name.casefold() not in present]:
        raise MMRefError(
            f"{root} has no set {', '.join(map(repr, missing))}. Its sets are: "
            f"{', '.join(present)}. Choose with --set, or fetch more with `mmref download`."
        )
    return [present[name.casefold()] for name in sets or present]


def held_out_photo_ids(root: StrPath, sets: Sequence[str] | None = None) -> frozenset[int]:
    """COCO ids of the photos that the sets in a refer root hold out, in their default schemes.

    Args:
        sets: Sets that must be there. By default, those of RefCOCO, RefCOCO+ and RefCOCOg that are.
    """
    folders = _set_folders(Path(root).expanduser(), sets)
    ids: set[int] = set()
    for folder in folders:
        if folder.name.casefold() not in COCO_SETS:
            continue  # RefCLEF's ids are not COCO's.
        file = refer.refs_file(folder, None)
        with collection_paused():
            refs = refer.load_refs(file)
        try:
            ids.update(int(ref["image_id"]) for ref in refs if is_held_out(ref["split"]))
        except MALFORMED as error:
            raise MMRefError(f"{file} holds a faulty ref. {describe(error)}") from error
    return frozenset(ids)
