"""Whether a video file is shorter than its container declares.

A header's frame count cannot tell: it is often the duration times a nominal rate, so a variable
rate, a longer sound track or a trimmed start makes a whole video look short. Sizes are exact.
"""

from collections.abc import Callable
from pathlib import Path

_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"skip", b"wide", b"sidx", b"uuid")
_MATROSKA_HEADER, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_ASF_HEADER, _ASF_DATA = b"\x30\x26\xb2\x75", b"\x36\x26\xb2\x75"


# Each gives the size of the top-level part that starts with `head`, or 0 if it declares none.
def _avi_part(head: bytes) -> int:
    size = int.from_bytes(head[4:8], "little")
    return 8 + size + size % 2 if head[:4] == b"RIFF" and 0 < size < 0xFFFFFFFF else 0


def _mp4_part(head: bytes) -> int:
    size = int.from_bytes(head[:4]) if head[4:8] in _MP4_BOXES else 0
    return int.from_bytes(head[8:16]) if size == 1 else size


def _matroska_part(head: bytes) -> int:
    if head[:4] not in (_MATROSKA_HEADER, _MATROSKA_SEGMENT) or len(head) < 5:
        return 0
    width = 9 - head[4].bit_length()
    unknown = 2 ** (7 * width) - 1  # As a live recording has.
    size = int.from_bytes(head[4 : 4 + width]) & unknown
    return 0 if size == unknown else 4 + width + size


def _asf_part(head: bytes) -> int:
    return int.from_bytes(head[16:24], "little") if head[:4] in (_ASF_HEADER, _ASF_DATA) else 0


_PARTS: tuple[Callable[[bytes], int], ...] = (_avi_part, _mp4_part, _matroska_part, _asf_part)


def is_cut_short(video: Path) -> bool:
    """False for MPEG and Ogg streams, which declare no length."""
    with video.open("rb") as file:
        head, end, length = file.read(24), 0, video.stat().st_size
        part_size = next((reader for reader in _PARTS if reader(head)), None)
        while part_size and end < length and (size := part_size(head)):
            end += size
            file.seek(min(end, length))
            head = file.read(24)
    return end > length + 1  # Some writers leave out AVI's last byte of padding.
