"""The page of `mmref serve`, and what the editor does on both pages, in headless Chromium."""

import csv
import io
import zipfile

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from mmref.evaluation.scoring import report_figures
from mmref.utils.errors import MMRefError
from mmref.utils.words import split_words
from tests.serve.conftest import running
from tests.serve.user import PHONE, User, table_of
from tests.stand_in import GREEN, RED, StandIn, patches
from tests.test_set_metric import scored

MARKUP = "<img src=x onerror=alert(1)>"
FORMULAS = ['=HYPERLINK("x"), red', "+red", "-red", "@red"]
OLD_CORRECTIONS = """async ([bytes, long]) => {
    const request = indexedDB.open("mmref");
    request.onupgradeneeded = () => request.result.createObjectStore("photos", { keyPath: "id" });
    await new Promise((done) => (request.onsuccess = done));
    const transaction = request.result.transaction("photos", "readwrite");
    transaction.objectStore("photos").put({
        id: "a1", name: "old.png", file: new Blob([new Uint8Array(bytes)]), width: 64, height: 48,
        corrections: new Map([["the cup", [1, 2, 30, 40]], [long, [5, 5, 9, 9]]]),
    });
    await new Promise((done) => (transaction.oncomplete = done));
}"""


@pytest.fixture(scope="module")
def url():
    with running(StandIn(), kept_bytes=1) as client:  # So it forgets each photo for the next.
        yield client.base_url


def test_it_opens_with_a_sample_and_sentences_to_click(visit, url):
    user = User(visit(url))
    expect(user.page.locator("#stage img")).to_have_js_property("naturalWidth", 600)
    user.click("the spoon")
    expect(user.field).to_have_value("the spoon")
    expect(user.page.get_by_role("status")).to_contain_text("Not there")

    texts = ["", "?!", "'", "\u200b", "\u3164", "é", "½ " * 64, "½ " * 65, "a" * 2000, "a" * 2001]
    texts += [word * count for word in ("a ", "a's-", "杯", "a\u00adb ") for count in (128, 129)]
    script = "async (all) => all.map((await import('./page/words.js')).faultOf)"
    for text, fault in zip(texts, user.page.evaluate(script, texts), strict=True):
        try:
            assert split_words(text) and not fault, text
        except MMRefError:
            assert fault, text


def test_labels_outlast_a_reload_and_come_back_from_their_zip_or_table(
    visit, url, folder, tmp_path
):
    (folder / "1.png").rename(folder / f"{MARKUP}.png")
    user = User(visit(url))
    user.drop(folder)
    names = ["coffee.jpg", "astronaut.jpg", *(f"cups/{x}.png" for x in (MARKUP, 2, 10))]
    for text in [f"{MARKUP} red", *FORMULAS]:
        user.label(text, (1, 2, 30, 40))
    user.press("PageDown")
    for text in ("red", "blue"):
        user.ask(text)
        user.press("Enter")
    user.drag((8, 8, 20, 20))
    user.ask("word " * 129)
    user.press("Enter")
    expect(user.page.get_by_role("alert")).to_contain_text("129 words")
    user.settle()
    user.reload()
    assert (
        user.page.locator("#strip li").evaluate_all("all => all.map(x => x.dataset.name)") == names
    )
    user.sees(("red", "2 objects"), ("blue", "not there"))
    assert user.seen() == pytest.approx([8, 8, 20, 20], abs=0.2)
    user.press("Escape")

    table = user.download(tmp_path / "first.zip")
    labels = table_of(table)
    assert {text: boxes for _, text, boxes in labels} == {
        **{text: [[1, 2, 30, 40]] for text in [f"{MARKUP} red", *FORMULAS]},
        "red": [list(box) for box in RED],
        "blue": [],
    }
    cells = [cell for row in csv.reader(table.read_text().splitlines()) for cell in row]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]

    user.click("Delete red")
    user.drop(table)  # Its photos have other names here.
    user.sees(*((text, "1, 2, 30, 40") for text in [f"{MARKUP} red", *FORMULAS]))
    user.press("PageDown")
    user.sees(("blue", "not there"), ("red", "2 objects"))

    with zipfile.ZipFile(tmp_path / "packed.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        for file in table.parent.glob("photos/*"):
            packed.write(file, file.relative_to(table.parent))
    for files in ([tmp_path / "first.zip"], [table, tmp_path / "packed.zip"]):
        other = User(visit(url))
        other.drop(*files)
        again = table_of(other.download(tmp_path / f"again{len(files)}.zip"))
        assert sorted(x[1:] for x in again) == sorted(x[1:] for x in labels)


def test_two_tabs_keep_each_others_labels_and_those_of_the_first_release(visit, url, tmp_path):
    patches().save(file := io.BytesIO(), "PNG")
    page = visit(url, "/health")
    page.evaluate(OLD_CORRECTIONS, [list(file.getvalue()), "word " * 129])
    first, second = (User(visit(url, beside=page)) for _ in range(2))
    first.label("from the first", (5, 5, 20, 20))
    second.label("from the second", (25, 5, 40, 20))
    first.settle()
    labels = table_of(second.download(tmp_path / "both.zip"))
    assert [x[1] for x in labels] == ["from the first", "from the second", "the cup"]
    expect(second.page.get_by_role("alert")).to_contain_text("old.png is not in the zip")
    expect(first.page.locator("#labels li")).to_have_count(4)


def test_dropped_and_pasted_photos_show_as_the_model_reads_them(visit, url, tmp_path):
    upright, exif = patches().resize((128, 96), Image.Resampling.NEAREST), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.rotate(90, expand=True).save(tmp_path / "turned.jpg", quality=98, exif=exif)
    patches().save(tiff := io.BytesIO(), "TIFF", compression="tiff_lzw")
    user = User(visit(url))

    def difference():
        shown = Image.open(io.BytesIO(user.page.locator("#stage").screenshot())).convert("RGB")
        return np.abs(np.array(shown.resize(upright.size), int) - upright).mean()

    user.drop(tmp_path / "turned.jpg")
    assert difference() < 8
    user.page.evaluate(
        """(bytes) => {
            const clipboardData = new DataTransfer();
            clipboardData.items.add(new File([new Uint8Array(bytes)], "pasted"));
            document.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
        }""",
        list(tiff.getvalue()),
    )
    user.settle()
    assert difference() < 8
    user.ask("green")
    assert user.seen() == pytest.approx(GREEN[0], abs=0.2)

    (tmp_path / "notes.txt").write_text("no photo")
    user.drop(tmp_path / "notes.txt")
    expect(user.page.get_by_role("alert")).to_contain_text("'notes.txt' is not in a format")
    expect(user.page.locator("#strip li")).to_have_count(4)
    user.ask("red")
    expect(user.page.get_by_role("alert")).to_be_hidden()


def test_the_docs_answer_with_no_outside_assets(visit, url, folder):
    page = visit(url, "/docs")
    page.get_by_text("/ground", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    page.locator("input[type=file]").set_input_files(folder / "1.png")
    with page.expect_response("**/ground") as arrival:
        page.get_by_role("button", name="Execute").click()
    assert arrival.value.json()[0]["text"] == "the left cup"


def test_the_report_fits_a_phone_and_its_pictures_enlarge(browser, folder, tmp_path):
    row = {**scored([RED[0]], [RED[1]]), "image": str(folder / "1.png"), "text": "w" * 200}
    report_figures([row], report_file=tmp_path / "report.html", as_sets=True, model="m" * 200)
    with browser.new_context(**PHONE) as context:
        (page := context.new_page()).goto((tmp_path / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        for height in (640, 208):
            page.locator("img").tap()
            assert page.locator("img").bounding_box()["height"] == height
