"""Photos that come with the package, to try a model on. CREDITS.md names their authors."""

from pathlib import Path

from mmref.utils.errors import MMRefError

FOLDER = Path(__file__).parent
NAMES = ("coffee", "astronaut")


def sample(name: str = "coffee") -> Path:
    """The path of a sample photo: "coffee" or "astronaut"."""
    if name not in NAMES:
        raise MMRefError(f"There is no sample photo {name!r}. Choose from: {', '.join(NAMES)}.")
    return FOLDER / f"{name}.jpg"
