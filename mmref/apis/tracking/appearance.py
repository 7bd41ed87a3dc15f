"""What an object looks like: a correlation filter that locates it, and its colours.

The filter is a ridge regression in the Fourier domain, as in MOSSE (Bolme et al. 2010), on several
channels. Centres and sizes are (x, y) in the frame's pixels.
"""

import numpy as np
from scipy import fft

from mmref.utils.opencv import import_opencv

cv2 = import_opencv()

_CELLS = 32  # Along each side of the window that the filter sees.
_OFFSETS = np.arange(_CELLS, dtype=np.float32) - _CELLS // 2
_SQUARED_DISTANCES = _OFFSETS[:, None] ** 2 + _OFFSETS**2
_WANTED_RESPONSE = fft.rfft2(np.exp(-_SQUARED_DISTANCES / 2))
_TAPER = np.outer(*[np.hanning(_CELLS + 2)[1:-1].astype(np.float32)] * 2)
_ANGLES = np.arange(8) * np.pi / 4
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
_MARGIN = 1.4  # The window exceeds the box by this many times its mean side.
_REGULARISER = 1.0

_SAMPLES, _LEVELS = 20, 8  # Along each side of a patch, and along each axis of the colour cube.
_BLUR = 22  # Of 255.
_SURROUNDINGS = 1.6  # That patch's side, in sides of the box.
_PLACES = np.abs((np.arange(_SAMPLES) + 0.5) / _SAMPLES - 0.5) * _SURROUNDINGS
_INSIDE = np.outer(*[np.cos(np.pi * _PLACES).clip(0)] * 2).ravel()
_AROUND = _INSIDE == 0
_WEIGHTS = np.array([_INSIDE / _INSIDE.sum(), _AROUND / _AROUND.sum()], np.float32)


class Pyramid:
    """An RGB frame and its halvings, so that a patch costs the same at any size."""

    def __init__(self, pixels: np.ndarray, size: tuple[int, int]) -> None:
        self.size = size
        self._levels = [pixels if pixels.shape[1::-1] == size else cv2.resize(pixels, size)]

    def patch(self, centre: np.ndarray, size: np.ndarray, side: int) -> np.ndarray:
        """(side, side, 3): the region of that `size`, with the frame's edges extended."""
        level = int(np.log2(np.clip(size.min() / side, 1, min(self.size))))
        while len(self._levels) <= level:
            last = self._levels[-1]
            self._levels.append(cv2.resize(last, None, fx=0.5, fy=0.5))
        step = size / side / 2**level
        start = (centre - size / 2) / 2**level + step / 2 - 0.5
        matrix = np.column_stack([np.diag(step), start])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            self._levels[level], matrix, (side, side), flags=flags, borderMode=cv2.BORDER_REPLICATE
        )


def colours_in(frame: Pyramid, centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    """A histogram that adds up to 1, of the colours that set a box apart from its surroundings."""
    pixels = frame.patch(centre, size * _SURROUNDINGS, _SAMPLES).reshape(-1, 3).T
    levels = np.linspace(0, 255, _LEVELS, dtype=np.float32)[:, None]
    # A pixel is shared among the nearest bins, so that a change of light is gradual.
    red, green, blue = np.exp(np.square((pixels[:, None] - levels) / _BLUR).clip(max=20) / -2)
    pairs = (red[:, None] * green).reshape(_LEVELS**2, -1)
    inside, around = (pairs @ (_WEIGHTS[:, None] * blue).mT).reshape(2, -1)
    counts = inside * (inside / (inside + around + 1e-9)) ** 3
    return counts / counts.sum()


class CorrelationFilter:
    def __init__(self) -> None:
        self._numerator: np.ndarray | float = 0.0
        self._denominator: np.ndarray | float = 0.0

    def learn(self, frame: Pyramid, centre: np.ndarray, size: np.ndarray, rate: float) -> None:
        """Move a share `rate` of the way to the object's present look."""
        features = _features(frame, centre, size)
        across, down = np.abs(_OFFSETS * (_window(size) / size / _CELLS)[:, None]) <= 0.5
        # The background is left out of what it looks for, or a panning camera would drag it off.
        whole, own = fft.rfft2(features), fft.rfft2(features * np.outer(down, across))
        self._numerator += rate * (_WANTED_RESPONSE * own.conj() - self._numerator)
        self._denominator += rate * ((np.abs(whole) ** 2).sum(0) - self._denominator)

    def locate(
        self, frame: Pyramid, centre: np.ndarray, size: np.ndarray, spread: float
    ) -> tuple[np.ndarray, float]:
        """The object's likeliest centre, and the filter's response there.

        Args:
            spread: How far from `centre` it is expected, as a share of the window.
        """
        spectrum = (self._numerator * fft.rfft2(_features(frame, centre, size))).sum(0)
        response = fft.irfft2(spectrum / (self._denominator + _REGULARISER))
        prior = np.exp(_SQUARED_DISTANCES / (-2 * (spread * _CELLS) ** 2))
        y, x = np.add(divmod(int((response * prior)[1:-1, 1:-1].argmax()), _CELLS - 2), 1)
        fractions = _vertex(response[y, x - 1 : x + 2]), _vertex(response[y - 1 : y + 2, x])
        shift = (_OFFSETS[[x, y]] + fractions) * _window(size) / _CELLS
        return centre + shift, float(response[y, x])


def _window(size: np.ndarray) -> np.ndarray:
    return size + _MARGIN * np.sqrt(size.prod())


def _features(frame: Pyramid, centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    """(11, cells, cells): the strength of the edges in eight directions, and the colour."""
    patch = frame.patch(centre, _window(size), 2 * _CELLS).astype(np.float32) / 255
    grey = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY)
    slopes = np.dstack([cv2.Sobel(grey, -1, 1, 0, ksize=1), cv2.Sobel(grey, -1, 0, 1, ksize=1)])
    edges = (slopes.reshape(-1, 2) @ _DIRECTIONS).clip(0).reshape(*grey.shape, -1) ** 2
    edges, colour = np.sqrt(cv2.pyrDown(edges)), cv2.pyrDown(patch)
    edges /= cv2.blur(edges.max(2), (5, 5))[..., None] + 0.05
    features = np.dstack([edges, colour]).transpose(2, 0, 1)
    return (features - features.mean((1, 2), keepdims=True)) * _TAPER


def _vertex(values: np.ndarray) -> float:
    """Where the parabola through three values peaks, counted from the middle one."""
    before, middle, after = values.tolist()
    return min(0.5, max(-0.5, (after - before) / max(2 * (2 * middle - before - after), 1e-9)))
