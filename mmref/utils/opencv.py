"""Importing OpenCV on a server that has no display libraries.

MMEngine and mmcv require `opencv-python`, whose windows need libGL, glib and xcb. Requiring the
headless build as well is no mend: both write the same files, and whichever is installed last wins.
mmref opens no window, so an empty library takes the place of each one that the system lacks.
"""

import ctypes
import importlib.util
import os
import re
import struct
import sys
import tempfile
from pathlib import Path
from types import ModuleType

# A library, or a function of one, in the loader's complaint.
_DISPLAY_PART = re.compile(
    r"lib(?:GL|glib|gthread|xcb|X11|Xext|SM|ICE)[-.\d]*\.so\.\d+(?=: )|(?<=: )xcb_\w+$"
)


def import_opencv() -> ModuleType:
    if sys.platform == "linux" and (spec := importlib.util.find_spec("cv2")):
        for folder in spec.submodule_search_locations or ():
            for library in Path(folder).glob("cv2*.so"):
                load_without_display(library)
    return importlib.import_module("cv2")


def load_without_display(library: Path) -> None:
    """Load a shared library. Any other fault than a missing display is left to its import."""
    # Not ctypes.CDLL, which looks up every function at once, even those that are never called.
    process = ctypes.CDLL(None)
    dlopen, dlerror = process.dlopen, process.dlerror
    dlopen.restype, dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
    supplied = set()
    while not dlopen(os.fsencode(library), os.RTLD_LAZY):
        missing = _DISPLAY_PART.search(os.fsdecode(dlerror()))
        if not missing or missing[0] in supplied:
            return
        supplied.add(missing[0])
        with library.open("rb") as model, tempfile.NamedTemporaryFile() as file:
            file.write(_empty_library(missing[0], model.read(64)))
            file.flush()
            ctypes.CDLL(file.name, os.RTLD_GLOBAL)


def _empty_library(name: str, header: bytes) -> bytes:
    """An ELF64 library with no code, called `name`, and with one symbol of that name.

    `header` is another library's, for the processor's kind. The layout is that of elf(5).
    """
    dynamic, hashes, symbols, strings = 232, 328, 352, 400  # Where each table starts.
    size = strings + len(name) + 2
    segment = struct.Struct("<2I6Q").pack
    # DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SONAME and DT_NULL.
    entries = (4, hashes, 5, strings, 6, symbols, 10, size - strings, 14, 1, 0, 0)
    return b"".join(
        [
            header[:24] + struct.pack("<3Q", 0, 64, 0) + header[48:52],
            struct.pack("<6H", 64, 56, 3, 0, 0, 0),
            segment(1, 6, 0, 0, 0, size, size, 2**16),  # PT_LOAD
            segment(2, 6, dynamic, dynamic, dynamic, 96, 96, 8),  # PT_DYNAMIC
            segment(0x6474E551, 6, 0, 0, 0, 0, 0, 16),  # PT_GNU_STACK: it is not executable.
            struct.pack("<12Q", *entries),
            struct.pack("<6I", 1, 2, 1, 0, 0, 0),  # One bucket, which holds symbol 1.
            bytes(24) + struct.pack("<I2BH2Q", 1, 0x12, 0, 1, 8, 0),  # A global function.
            f"\0{name}\0".encode(),
        ]
    )
