"""Which files are photos, and which of those can be read."""

import re
from functools import cache
from pathlib import Path


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


PHOTO_SUFFIXES = _suffixes(
    "jpg jpeg jpe jfif jif mpo png apng webp gif bmp tif tiff avif heic heif hif ppm pgm pbm pnm"
)
RAW_SUFFIXES = _suffixes("3fr arw cr2 cr3 crw dng iiq nef nrw orf pef raf raw rw2 sr2 srw x3f")
# These cannot all be read, but each is reported as a photo and never passed over.
IMAGE_SUFFIXES = (
    PHOTO_SUFFIXES | RAW_SUFFIXES | _suffixes("dcm exr hdr j2k jp2 jxl jxr pcx psd qoi tga")
)

HEIF_SIGNATURE = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)", re.DOTALL)
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0{4}|P[1-6]\s+[\d#]"
    rb"|....ftyp(avi[fs]|crx )|\0\0\0\x0c(JXL |jP  )|\xff\x0a|8BPS|FUJIFILMCCD|"
    + HEIF_SIGNATURE.pattern,
    re.DOTALL,
)


@cache
def readable_formats() -> tuple[str, ...]:
    """Pillow opens more, but hands some of them (EPS) to outside programs."""
    formats = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF")
    try:
        import pillow_heif
    except ImportError:  # An export runs without it.
        return formats
    pillow_heif.register_heif_opener()
    return (*formats, "HEIF")


def looks_like_photo(path: Path) -> bool:
    """By its name, or else by its first bytes."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(_SIGNATURE.match(file.read(16)))
    except OSError:
        return False
