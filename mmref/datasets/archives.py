"""Unpacks the official zips into a refer root, and nowhere else."""

import shutil
import stat
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from rich.markup import escape
from rich.progress import Progress

from mmref.datasets.sources import COCO_PHOTOS, COCO_SETS
from mmref.utils.errors import MMRefError
from mmref.utils.files import staged

# The folder inside each official zip, and its place in a refer root.
PLACES = {
    **{name: name for name in (*COCO_SETS, "refclef")},
    "train2014": COCO_PHOTOS,
    "saiapr_tc-12": "images/saiapr_tc-12",
}
MAX_UNPACKED_BYTES = 32 * 1024**3  # COCO train2014 has 13 GB.


class DamagedArchiveError(MMRefError):
    """The file is not a whole zip, so fetching it again may help."""


def is_installed(name: str, root: Path) -> bool:
    return any((root / PLACES[name]).glob("*"))


def unpack(file: Path, root: Path, progress: Progress) -> list[str]:
    """Put each official folder in a zip in its place, whole or not at all, and name them.

    A folder that is already there is left as it is.
    """
    try:
        with zipfile.ZipFile(file) as archive:
            folders = _members_by_folder(archive, file)
            for name, members in folders.items():
                if is_installed(name, root):
                    progress.console.print(already_there(name, root), markup=False, soft_wrap=True)
                else:
                    _extract(archive, members, root / PLACES[name], progress)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DamagedArchiveError(f"{file} is not a whole zip: {error}. Fetch it again.") from error
    except (OSError, RuntimeError) as error:  # The second is for a password.
        raise MMRefError(f"Cannot unpack {file}: {error}.") from error
    return list(folders)


def already_there(name: str, root: Path) -> str:
    return f"{root / PLACES[name]} is already there. Remove it to have it made again."


def _path(member: zipfile.ZipInfo) -> PurePosixPath:
    return PurePosixPath(member.filename.replace("\\", "/"))


def _members_by_folder(archive: zipfile.ZipFile, file: Path) -> dict[str, list[zipfile.ZipInfo]]:
    folders: dict[str, list[zipfile.ZipInfo]] = {}
    for member in archive.infolist():
        path = _path(member)
        is_link = stat.S_ISLNK(member.external_attr >> 16)
        if is_link or path.is_absolute() or ".." in path.parts or ":" in member.filename:
            raise MMRefError(
                f"{file} holds {member.filename!r}, which could lead outside its folder. "
                "Nothing was unpacked; use the official zip."
            )
        # Python unpacks the other methods a block at a time, with no bound on what one gives.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise MMRefError(f"{file} is compressed in a rare way. Use the official zip.")
        if len(path.parts) > 1 and path.parts[0] in PLACES and not member.is_dir():
            folders.setdefault(path.parts[0], []).append(member)
    if not folders:
        raise MMRefError(
            f"{file} holds none of the folders {', '.join(PLACES)}. Use an official zip."
        )
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise MMRefError(
            f"{file} unpacks to over {MAX_UNPACKED_BYTES:,} bytes, more than any official zip."
        )
    return folders


def _extract(
    archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], target: Path, progress: Progress
) -> None:
    size = sum(member.file_size for member in members)
    with staged(target) as draft:
        if size > (free := shutil.disk_usage(draft.parent).free):
            raise MMRefError(
                f"{target} needs {size:,} bytes and its disk has {free:,}. "
                "Make room, or pass --to with a folder on another disk."
            )
        task = progress.add_task(escape(f"Unpacking {target.name}"), total=size)
        for member in members:
            file = draft.joinpath(*_path(member).parts[1:])
            file.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as packed, file.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
            progress.advance(task, member.file_size)
