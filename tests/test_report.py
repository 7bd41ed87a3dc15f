from html.parser import HTMLParser

import numpy as np
import pytest

from mmref.evaluation.report import write_report
from mmref.evaluation.scoring import report_figures
from mmref.evaluation.statistics import calibration_error, precision_interval
from tests.test_set_metric import scored


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, text):
        self.texts.append(text.strip())


def test_calibration_error_by_hand():
    scores, hits = np.array([0.95, 0.95, 0.25, 1.0]), np.array([1, 0, 0, 1])
    assert calibration_error(scores, hits) == pytest.approx((0.9 + 0.25) / 4)


def test_the_interval_counts_photos_not_expressions():
    rows = [{"image": str(n), "iou": n % 2} for n in range(100)]
    assert precision_interval(rows) == pytest.approx((0.5, 0.402, 0.598), abs=0.02)
    assert precision_interval(rows * 9) == pytest.approx(precision_interval(rows), abs=0.02)


def test_one_photo_gives_no_certainty():
    z_squared = 1.96**2
    expected = (0, 0, z_squared / (1 + z_squared))
    assert precision_interval([{"image": "a", "iou": 0}]) == pytest.approx(expected, abs=1e-3)


def test_the_page_groups_answers_and_keeps_text_as_text(scene, tmp_path):
    photo = tmp_path / '"><iframe src=x>&amp;.png'
    photo.write_bytes(scene.read_bytes())
    hostile = "<script>alert(1)</script> on the left"
    base = {"image": str(photo), "truth": [0, 0, 9, 9], "box": [5, 5, 30, 30], "score": 0.9}
    rows = [
        {**base, "text": hostile, "iou": 0.0, "share_of_photo": 0.01},
        {**base, "text": "leftmost cup", "iou": 0.7, "share_of_photo": 0.3},
        {**base, "text": "bright cup", "iou": 0.5, "share_of_photo": 0.3},
    ]
    write_report(
        rows, {"<i>a</i>": rows[:1], "b": rows[1:]}, tmp_path / "report.html", model="<i>m"
    )
    page = Page((tmp_path / "report.html").read_text())
    assert not page.tags & {"script", "i", "iframe"}
    about = ["Model", "<i>m", "Data", f"<i>a</i>, b: 3 expressions on 1 photo in {tmp_path.name}"]
    assert page.texts[page.texts.index("Model") :][:4] == about
    assert hostile in page.texts
    assert f"score 0.90, IoU 0.00, {photo.name}" in page.texts
    assert [link[:5] for link in page.links] == ["data:"]
    for name, cells in {
        "All": ["3", "66.7%"],
        "Left or right": ["2", "50.0%"],
        "No position word": ["1", "100.0%"],
        "Over 25%": ["2", "100.0%"],
        "5 to 8": ["1", "0.0%"],
    }.items():
        assert page.texts[page.texts.index(name) + 1 :][:2] == cells


def test_the_page_counts_and_draws_each_kind_of_miss(scene, tmp_path):
    cup, jug, cat = [0, 0, 30, 30], [50, 50, 90, 90], [100, 0, 120, 20]
    cases = {
        "Gave an object where there is none": ([cup], []),
        "Said “not there” wrongly": ([], [cup]),
        "Too few objects": ([cup], [cup, jug]),
        "Too many objects": ([cup, jug, cat], [cup, jug]),
        "A wrong object, or a loose box": ([cup, cat], [cup, jug]),
        "right": ([], []),
    }
    rows = [
        {**scored(*boxes), "image": str(scene), "text": f"<b>{kind}"}
        for kind, boxes in cases.items()
    ]
    report_figures(rows, report_file=tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text())
    assert len(set(page.links)) == 5
    for kind in list(cases)[:5]:
        assert page.texts[page.texts.index(kind) + 1 :][:2] == ["1", "16.7%"]
        assert page.texts[page.texts.index(f"<b>{kind}") - 1] == kind
    assert page.texts[page.texts.index("None") + 1 :][:2] == ["2", "50.0%"]
