"""Sixteen-bit files as eight-bit levels. Cameras store 10, 12 or 14 bits in them, unscaled."""

import re
import sys

import numpy as np
from PIL import Image, ImageFile

_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def to_eight_bits(levels: np.ndarray) -> np.ndarray:
    """White is the top of the least depth, from 8 to 16 bits, that holds the brightest level."""
    levels = levels.clip(0, 65535)
    brightest = int(levels.max())
    depth = next(bits for bits in (8, 10, 12, 14, 16) if brightest < 2**bits)
    if depth < 16 and not (levels % 257).any():
        depth = 16  # A dark photo whose 8 bits were scaled to 16.
    return (levels >> (depth - 8)).astype(np.uint8)


def has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether a file that is not yet loaded has 16-bit RGB, of which Pillow keeps the high byte."""
    return bool(image.tile) and all(_DEEP_COLOUR.fullmatch(_args(x.args)[0]) for x in image.tile)


def with_low_bytes(high: Image.Image, unloaded: ImageFile.ImageFile) -> Image.Image:
    """`high` at its true depth. `unloaded` is the same file, to decode in the other byte order."""
    pixels = np.array(high)
    if pixels[..., :3].max() >= 64:  # Past 14 bits, so the high bytes are right.
        return high
    for index, tile in enumerate(unloaded.tile):
        mode, *rest = _args(tile.args)
        swapped = mode[:-1] + _OTHER_ORDER[mode[-1]]
        args = swapped if isinstance(tile.args, str) else (swapped, *rest)
        unloaded.tile[index] = tile._replace(args=args)
    levels = pixels[..., :3].astype(np.uint16) << 8 | np.asarray(unloaded)[..., :3]
    pixels[..., :3] = to_eight_bits(levels)
    return Image.fromarray(pixels)


def _args(args: object) -> tuple:
    """A decoder's arguments, of which the first names the layout of the pixels."""
    return (str(args[0]), *args[1:]) if isinstance(args, tuple) and args else (str(args),)
