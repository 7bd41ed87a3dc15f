"""Photos as a viewer shows them: upright, eight-bit RGB, on a white page."""

import io
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from mmref.utils.bit_depth import has_deep_colour, to_eight_bits, with_low_bytes
from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath
from mmref.utils.photo_formats import HEIF_SIGNATURE, RAW_SUFFIXES, readable_formats

PhotoLike: TypeAlias = StrPath | bytes | Image.Image | np.ndarray

MAX_PIXELS = 150_000_000
MAX_PHOTO_BYTES = 1024**3  # Some decoders read the whole file before its header.

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_SUBFILE_TYPE = ExifTags.Base.NewSubfileType  # 1 marks a reduced copy of another image.
# What Pillow's decoders raise on damaged bytes.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error)

# Pillow warns from 89 megapixels, which is inside our own limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_photo(source: PhotoLike) -> Image.Image:
    """The RGB pixels that a viewer shows. An upright RGB image is returned without a copy."""
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if isinstance(source, Image.Image):
        with _refusing(getattr(source, "filename", "") or "given as an image"):
            _check_size(source.size)
            return _as_viewed(source, _orientation(source))
    with _opened(source) as image:
        orientation, file = _orientation(image), image.fp
        pixels: Image.Image = image
        if file and has_deep_colour(image):
            pixels = with_low_bytes(image.copy(), Image.open(file, formats=readable_formats()))
        photo = _as_viewed(pixels, orientation)
        if photo is image:  # Plain pixels, which need neither the file nor its decoder again.
            photo = image._new(image.im)  # As `copy`, which takes as long as decoding, but shared.
    photo.info.clear()
    return photo


def check_annotated_size(path: str, size: tuple[int, int], stated: tuple[int, int] | None) -> None:
    if stated is not None and stated != size:
        mend = (
            "Its boxes may ignore its EXIF rotation; give them as a viewer shows it."
            if stated == size[::-1]
            else "Use the photo that was annotated, or scale its boxes and size."
        )
        raise MMRefError(
            f"The photo {path} is {size[0]}x{size[1]}, "
            f"but is annotated as {stated[0]}x{stated[1]}. {mend}"
        )


def photo_size(source: StrPath | bytes) -> tuple[int, int]:
    """Width and height of what `read_photo` gives, from the file's header alone."""
    with _opened(source) as image:
        width, height = image.size
        return (height, width) if _orientation(image) in _SIDEWAYS else (width, height)


@contextmanager
def _opened(source: StrPath | bytes) -> Iterator[ImageFile.ImageFile]:
    if not isinstance(source, str | os.PathLike | bytes):
        raise MMRefError(
            f"A photo is a path, bytes, a PIL image or an RGB array, not {type(source).__name__}."
        )
    name = "given as bytes" if isinstance(source, bytes) else os.fspath(source)
    with (
        _refusing(name),
        io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file,
    ):
        size = len(source) if isinstance(source, bytes) else os.fstat(file.fileno()).st_size
        if size > MAX_PHOTO_BYTES:
            raise ValueError(f"it has {size:,} bytes, and the limit is {MAX_PHOTO_BYTES:,}")
        image = _identify(file, name)
        _check_size(image.size)
        yield image


def _identify(file: IO[bytes], name: str) -> ImageFile.ImageFile:
    is_raw = Path(name).suffix.lower() in RAW_SUFFIXES
    try:
        image = Image.open(file, formats=readable_formats())
    except UnidentifiedImageError as error:
        if not is_raw:
            raise _unknown_format(file, name) from error
    else:
        # Most RAW files are TIFFs, of which Pillow would give the thumbnail.
        if image.format != "TIFF" or not (is_raw or image.getexif().get(_SUBFILE_TYPE) == 1):
            return image
    raise MMRefError(f"The photo {name} is a camera's RAW file. Export it as JPEG or TIFF.")


def _unknown_format(file: IO[bytes], name: str) -> MMRefError:
    file.seek(0)
    if HEIF_SIGNATURE.match(file.read(12)):
        if "HEIF" in readable_formats():
            return MMRefError(f"Cannot read the photo {name}: its HEIC is damaged. Copy it again.")
        return MMRefError(f"The photo {name} is HEIC, which needs: pip install pillow-heif")
    return MMRefError(
        f"The photo {name} is not in a format that can be read. "
        f"Use one of {', '.join(readable_formats())}."
    )


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise MMRefError(f"The photo {name} does not exist. Check the path.") from error
    except Image.DecompressionBombError as error:
        raise MMRefError(
            f"The photo {name} is past the limit of {MAX_PIXELS:,} pixels. Reduce it."
        ) from error
    except MMRefError:
        raise
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or error
        raise MMRefError(f"Cannot read the photo {name}: {cause}. Use a whole photo.") from error


def _check_size(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise Image.DecompressionBombError
    if 0 in size:
        raise ValueError("it has no pixels")


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise MMRefError(
            "A photo array must be uint8 with shape (height, width, 3) in RGB order; "
            f"this one is {array.dtype} with shape {array.shape}."
        )
    with _refusing("given as an array"):
        _check_size((array.shape[1], array.shape[0]))
    return Image.fromarray(array)


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":
        return 1  # Pillow turns these itself.
    try:
        # PNG's own `getexif` decodes the whole file to look for a late tag, which browsers ignore.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except _DAMAGE:
        return 1  # Viewers show a photo whose EXIF is damaged as it is stored.


def _as_viewed(image: Image.Image, orientation: int) -> Image.Image:
    turn = _UPRIGHT.get(orientation)
    image.load()
    photo = _to_rgb(image)
    if turn is not None:
        photo = photo.transpose(turn)
        photo.info.clear()  # Or reading the result would turn it a second time.
    return photo


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floating-point, so white has no fixed value")
    if image.mode.startswith("I"):
        levels = np.asarray(image)
        is_clear = levels == image.info.get("transparency", -1)
        grey = to_eight_bits(np.where(is_clear, 0, levels))
        grey[is_clear] = 255
        return Image.fromarray(grey).convert("RGB")
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        page = Image.new("RGB", image.size, "white")
        page.paste(layer, mask=layer)
        return page
    return image if image.mode == "RGB" else image.convert("RGB")
