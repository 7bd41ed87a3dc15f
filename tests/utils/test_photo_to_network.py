"""From a file's bytes to the canvas, where paint marks an object, and back to the photo."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from mmref.structures.geometry import Frame
from mmref.utils.photos import read_photo


def painted_box(pixels):
    rows, columns = np.nonzero(np.asarray(pixels)[..., 0] > 127)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@given(
    st.sampled_from([Frame(64), Frame(96, stretch=True), Frame(60, 100)]),
    st.tuples(st.integers(40, 200), st.integers(40, 200)),
    st.tuples(*[st.floats(0, 0.4)] * 2, *[st.floats(0.6, 1)] * 2),
    st.integers(1, 8),
    st.sampled_from(["RGB", "RGBA", "L", "P"]),
)
def test_an_object_is_found_again_where_a_viewer_shows_it(frame, size, shares, turn, mode):
    stored, exif, file = Image.new("RGB", size), Image.Exif(), io.BytesIO()
    stored.paste("white", tuple(np.round(np.multiply(shares, size * 2)).astype(int)))
    exif[ExifTags.Base.Orientation] = turn
    stored.convert(mode).save(file, "PNG", exif=exif)
    expected = painted_box(ImageOps.exif_transpose(Image.open(file)).convert("RGB"))

    photo = read_photo(file.getvalue())
    placement = frame.place(photo.size)
    found = painted_box(placement.render(photo))
    assert found == pytest.approx(placement.to_canvas(expected), abs=1)
    assert placement.to_answers(found) == pytest.approx(expected, abs=max(1, max(size) / 60))
