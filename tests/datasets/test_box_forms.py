import random

import pytest
from PIL import Image

from mmref import MMRefError
from mmref.datasets.dataset import ExpressionDataset

from .annotation_files import HEADER, faults, mentions, write_photo, write_table

WIDTH, HEIGHT = 320, 200


def boxes(count, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        w, h = rng.randint(40, 150), rng.randint(40, 120)
        x, y = rng.randint(0, WIDTH - w), rng.randint(0, HEIGHT - h)
        yield x, y, w, h


def table(folder, columns, rows, size=(WIDTH, HEIGHT)):
    for number in range(len(rows)):
        write_photo(folder / f"{number}.png", size)
    lines = [f"{number}.png,cup,{','.join(map(str, row))}" for number, row in enumerate(rows)]
    return write_table(folder, f"image,text,{columns}", *lines)


@pytest.mark.parametrize(
    ("columns", "written", "named"),
    [
        ("x,y,w,h", lambda x, y, w, h: (x / 3.2, y / 2, w / 3.2, h / 2), "in percent"),
        ("x,y,w,h", lambda x, y, w, h: (x / 0.32, y * 5, w / 0.32, h * 5), "in 0 to 1000"),
        ("x,y,w,h", lambda x, y, w, h: (x + w / 2, y + h / 2, w, h), "columns cx,cy,w,h"),
        ("x,y,w,h", lambda x, y, w, h: (x, y, x + w, y + h), "columns x1,y1,x2,y2"),
        ("x,y,w,h", lambda x, y, w, h: (y, x, h, w), "x and y swapped"),
        ("x1,y1,x2,y2", lambda *box: box, "columns x,y,w,h"),
        ("cx,cy,w,h", lambda *box: box, "columns x,y,w,h"),
    ],
)
def test_a_table_in_another_form_is_refused_by_name(tmp_path, columns, written, named):
    path = table(tmp_path, columns, [written(*box) for box in boxes(20)])
    assert named in faults(path, photos=True)[None]
    with pytest.raises(MMRefError, match=named):
        ExpressionDataset(path, "train")


@pytest.mark.parametrize(
    "rows",
    [
        *(list(boxes(count, count)) for count in (1, 3, 8, 40)),
        [(5.5, 5, 80, 80), (20.5, 10, 70, 85)],
        [(10, 10, 80, 80)] * 12,
        [*boxes(20), (300, 20, 60, 60), (-20, 150, 60, 80), (290, 170, 60, 60)],
    ],
)
def test_honest_boxes_pass(tmp_path, rows):
    assert faults(table(tmp_path, "x,y,w,h", rows), photos=True) == {}


def test_a_table_can_say_that_it_is_in_pixels(tmp_path):
    rows = [(number + 0.5, 5, 80, 80, "pixels") for number in range(9)]
    assert faults(table(tmp_path, "x,y,w,h,unit", rows), photos=True) == {}
    assert None in faults(table(tmp_path, "x,y,w,h,note", rows), photos=True)


def test_centres_are_declared_by_their_columns(tmp_path):
    assert mentions(table(tmp_path, "cx,cy,w,h", [(50, 40, 20, 10)]))[0][3] == [40, 35, 60, 45]
    beside = table(tmp_path, "cx,cy,x,y,w,h", [(50, 40, 40, 35, 20, 10)])
    assert mentions(beside)[0][3] == [40, 35, 60, 45]


@pytest.mark.parametrize(
    ("stated", "fault"),
    [("160,96", "EXIF"), ("192,320", "scale"), ("96,160", ""), ("29,38", ""), ("8 cm,", "")],
)
def test_size_columns_are_checked_if_they_measure_the_photo(tmp_path, stated, fault):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_photo(tmp_path / "a.jpg", exif=exif)
    path = write_table(tmp_path, f"{HEADER},width,height", f"a.jpg,cup,1,2,30,40,{stated}")
    found = faults(path, photos=True)
    assert fault in found[2] if fault else not found
