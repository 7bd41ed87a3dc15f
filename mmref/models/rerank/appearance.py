"""What lies inside each box: mean features, and colours. Boxes are in fractions of the photo."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_COLOURS = {
    "black": (20, 20, 20),
    "dark grey": (75, 75, 75),
    "grey": (140, 140, 140),
    "white": (225, 225, 225),
    "red": (180, 35, 40),
    "orange": (225, 120, 40),
    "yellow": (220, 195, 60),
    "green": (65, 130, 60),
    "light blue": (120, 165, 205),
    "blue": (40, 80, 165),
    "navy": (30, 40, 75),
    "purple": (115, 65, 140),
    "pink": (220, 135, 160),
    "brown": (110, 70, 45),
    "beige": (195, 160, 125),
}
# Each word, and the colours above that people mean by it.
COLOUR_WORDS = {
    **{name: [name] for name in _COLOURS if " " not in name},
    **dict.fromkeys(["grey", "gray"], ("dark grey", "grey")),
    "blue": ["light blue", "blue", "navy"],
    "dark": ["black", "dark grey", "navy"],
    "light": ["white", "light blue"],
    "teal": ["green", "light blue"],
    "silver": ["grey"],
    "maroon": ["red"],
    "gold": ["yellow"],
    "tan": ["beige"],
}
# Left, top, right and bottom within a box: on a person, about the head, the shirt and the legs.
_BANDS = ((0.2, 0.0, 0.8, 0.25), (0.2, 0.25, 0.8, 0.6), (0.2, 0.6, 0.8, 1.0))
_GRID = 64
_SOFTNESS = 600  # In squared levels of 255.
BANDS = len(_BANDS)
COLOUR_CHANNELS = len(_COLOURS) * BANDS


def mean_inside(maps: Tensor, boxes: Tensor) -> Tensor:
    """(P, C): the mean of a square map (S, S, C) over each box, with edge cells by their share."""
    side = maps.shape[0]
    edges = torch.arange(side, device=boxes.device)
    start, end = (side * corner[..., None] for corner in boxes.split(2, 1))
    shares = F.normalize((end.minimum(edges + 1) - start.maximum(edges)).clamp(min=0), 1, -1)
    return (shares[:, 1, :, None] * shares[:, 0, None]).flatten(1) @ maps.flatten(0, 1)


def colour_meanings() -> Tensor:
    """(words, colours): one where the word can mean the colour."""
    meanings = [[name in meant for name in _COLOURS] for meant in COLOUR_WORDS.values()]
    return torch.tensor(meanings).float()


class ColoursInside(nn.Module):
    """For pixels that were normalised by `statistics`, a mean and a deviation."""

    def __init__(self, statistics: Sequence[Sequence[float]]) -> None:
        super().__init__()
        mean, deviation = torch.tensor(statistics).unbind()
        metric = torch.eye(3) - 0.6 / 3  # Lightness varies with shade, so it counts less.
        colours = (torch.tensor(list(_COLOURS.values())) - mean) @ metric
        # A softmax of squared distances needs only their terms that depend on the colour.
        self.slopes = nn.Buffer(2 * colours @ metric * deviation / _SOFTNESS, persistent=False)
        self.offsets = nn.Buffer(-colours.square().sum(1, True) / _SOFTNESS, persistent=False)
        self.bands = nn.Buffer(torch.tensor(_BANDS), persistent=False)

    def forward(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        """(P, bands, colours): the root of each colour's share of each band, from (3, H, W)."""
        pixels = F.interpolate(pixels[None], (_GRID, _GRID), mode="bilinear")[0].flatten(1)
        with torch.autocast(pixels.device.type, enabled=False):
            named = torch.softmax(self.slopes @ pixels + self.offsets, 0)
        corner, size = boxes[:, :2].repeat(1, 2), (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
        bands = corner[:, None] + size[:, None] * self.bands
        shares = mean_inside(named.T.unflatten(0, (_GRID, _GRID)), bands.flatten(0, 1))
        return shares.unflatten(0, bands.shape[:2]).sqrt()
