"""Photos and texts to try a model on. CREDITS.md names the photos' authors."""

from pathlib import Path

from mmref.utils.errors import MMRefError

FOLDER = Path(__file__).parent
NAMES = ("coffee", "astronaut")
EXPRESSIONS = (
    "the man on the left",
    "woman in a red coat",
    "second chair from the right",
    "small dog behind the fence",
    "top cup",
    "the person holding an umbrella in front of the bus",
    "white car",
    "the bowl next to the bottle",
)


def sample(name: str = "coffee") -> Path:
    """The path of a sample photo: "coffee" or "astronaut"."""
    if name not in NAMES:
        raise MMRefError(f"There is no sample photo {name!r}. Choose from: {', '.join(NAMES)}.")
    return FOLDER / f"{name}.jpg"
