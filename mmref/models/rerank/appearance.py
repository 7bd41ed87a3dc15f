"""What lies inside each box: mean features, and colours. Boxes are in fractions of the photo."""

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
COLOUR_CHANNELS = len(_COLOURS) * len(_BANDS)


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
    def __init__(self) -> None:
        super().__init__()
        self.colours = nn.Buffer(torch.tensor(list(_COLOURS.values())).float(), persistent=False)
        self.bands = nn.Buffer(torch.tensor(_BANDS), persistent=False)

    def forward(self, rgb: Tensor, boxes: Tensor) -> Tensor:
        """(P, bands, colours): the root of each colour's share of each band, from (3, H, W)."""
        pixels = F.interpolate(rgb[None], (_GRID, _GRID), mode="bilinear")[0].permute(1, 2, 0)
        difference = pixels[:, :, None] - self.colours
        lightness = difference.mean(-1, keepdim=True)  # It varies with shade, so it counts less.
        distances = (difference - 0.6 * lightness).square().sum(-1)
        named = torch.softmax(-distances / 600, -1)
        corner, size = boxes[:, :2].repeat(1, 2), (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
        bands = corner[:, None] + size[:, None] * self.bands
        return mean_inside(named, bands.flatten(0, 1)).unflatten(0, bands.shape[:2]).sqrt()
