"""The page in headless Chromium. $CHROMIUM names a browser that is not found by itself."""

import csv
import io
import json
import os
import shutil
import zipfile

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect, sync_playwright

from mmref.datasets.scenes.generator import SIDE
from mmref.structures.geometry import box_iou
from tests.datasets.annotation_files import mentions
from tests.stand_in import StandIn, patches

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
MARKUP = "<img src=x onerror=alert(1)>"
FORMULAS = ['=HYPERLINK("x"), red', "+red", "-red", "@red"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    name = os.environ.get("CHROMIUM") or next(filter(shutil.which, BROWSERS), None)
    if not name:
        pytest.skip("The page's tests need Chromium. Install it, or name it in $CHROMIUM.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which(name) or name)


@pytest.fixture
def visit(browser):
    """Opens a page, which may not throw, break its policy or turn to another server."""
    pages, faults = [], []

    def open_page(client, path="/", **options):
        page, url = browser.new_page(**options), str(client.base_url)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        ours = (url, "data:", "blob:")
        page.on("request", lambda sent: sent.url.startswith(ours) or faults.append(sent.url))
        page.goto(url + path)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture(scope="module")
def known(scenes, scene, model):
    """Two texts about different objects that the model has learned, with their true boxes."""
    learned = {
        tuple(box): text
        for _, name, text, box in mentions(scenes)
        if name == scene.name and box_iou(model.ground(scene, text)[0].box, box) > 0.6
    }
    return [(text, box) for box, text in learned.items()][:2]


def choose(page, *files):
    with page.expect_file_chooser() as chooser:
        page.locator(".choose:visible").click()
    chooser.value.set_files([{"name": a, "mimeType": "", "buffer": b} for a, b in files])
    settle(page)


def settle(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def ask(page, text):
    page.get_by_label("What should it find?").fill(text)
    settle(page)


def seen(page, selector="#box"):
    """Where an element is drawn, in the scene's pixels."""
    photo, mark = (page.locator(x).first.bounding_box() for x in ("#stage img", selector))
    x, y = mark["x"] - photo["x"], mark["y"] - photo["y"]
    return np.array([x, y, x + mark["width"], y + mark["height"]]) * SIDE / photo["width"]


def on_screen(page, point):
    photo = page.locator("#stage img").bounding_box()
    return (np.array(point) * photo["width"] / SIDE + [photo["x"], photo["y"]]).tolist()


def drag(page, start, end):
    page.mouse.move(*on_screen(page, start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, end), steps=2)
    page.mouse.up()


def download(page, folder):
    with page.expect_download() as arrival:
        page.get_by_role("button", name="Download zip").click()
    zipfile.ZipFile(arrival.value.path()).extractall(folder)
    return folder / "corrections.csv"


def test_ask_correct_download_and_fine_tune(
    visit, client, scenes, scene, known, run, trained, tmp_path
):
    (text, truth), other = known[0], scenes.parent / "photos/train_00001.png"
    page = visit(client)
    choose(page, (f"{MARKUP}.png", scene.read_bytes()), (f"{MARKUP}.png", other.read_bytes()))
    page.keyboard.type(text)
    settle(page)
    assert box_iou(seen(page), truth) > 0.5
    expect(page.locator("#stage canvas")).to_be_visible()

    page.get_by_role("button", name="Draw anew").click()
    drag(page, (60, 50), (20, 10))
    drag(page, (40, 30), (45, 40))  # Moves it.
    drag(page, (65, 60), (200, 70))  # Pulls a corner past the photo's edge.
    page.locator("#box").press("ArrowUp")
    assert seen(page) == pytest.approx([25, 19, SIDE, 69], abs=0.1)

    page.locator("#photos button").nth(1).click()
    for typed in [f"{MARKUP} red", *FORMULAS, "red mistake"]:
        ask(page, typed)
        for name, value in {"x1": 1, "y1": 2, "x2": 30, "y2": 40}.items():
            page.get_by_label(name).fill(str(value))
        page.keyboard.press("Tab")
    page.get_by_role("button", name="Remove red mistake").click()
    expect(page.locator("#corrections li")).to_have_count(6)
    page.evaluate("import('./page/storage.js').then((storage) => storage.restore().then(() => 0))")
    page.reload()
    expect(page.locator("#corrections li")).to_have_count(6)
    expect(page.locator("#corrections")).to_contain_text(f"{MARKUP} red1, 2, 30, 40 · {MARKUP}.png")
    assert page.locator("img[onerror]").count() == 0

    table = download(page, tmp_path)
    checked = run("check", table, "--json")
    assert checked.status == 0
    assert json.loads(checked.out)["splits"]["all"]["photos"] == 2
    assert {typed: box for _, _, typed, box in mentions(table)} == {
        text: [25, 19, SIDE, 69],
        **{typed: [1, 2, 30, 40] for typed in [f"{MARKUP} red", *FORMULAS]},
    }
    cells = [cell for row in csv.reader(table.read_text().splitlines()) for cell in row]
    assert not [cell for cell in cells if cell[0] in "=+-@"]
    options = ["--data", table, "--init", trained, "--epochs", 1, "--work-dir", tmp_path / "tuned"]
    assert run("train", "rccf_tiny_scenes", *options).status == 0


def test_a_late_reply_never_wins_and_a_forgotten_photo_is_sent_again(
    visit, serve, model, scene, known
):
    client = serve(model, kept_bytes=1)
    page, held = visit(client), []
    choose(page, ("scene.png", scene.read_bytes()))
    page.route("**/ground", lambda route: held.append(route), times=1)
    with page.expect_request("**/ground"):
        page.locator("#text").fill(known[0][0])
    page.locator("#text").fill(known[1][0])
    client.post("/photos", content=b"P5 1 1 255 x").raise_for_status()  # It takes the only place.
    held[0].continue_()
    settle(page)
    assert box_iou(seen(page), known[1][1]) > 0.5
    expect(page.get_by_role("alert")).to_be_hidden()

    runner_up = model.ground(scene, known[1][0], top_k=2)[0].others[0].box
    page.mouse.click(*on_screen(page, np.reshape(runner_up, (2, 2)).mean(0)))
    assert seen(page) == pytest.approx(runner_up, abs=1)
    expect(page.locator("#corrections li")).to_have_count(1)


def test_dropped_and_pasted_photos_show_as_the_model_reads_them(visit, client, scene, known):
    upright, (text, truth) = Image.open(scene), known[0]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.rotate(90).save(turned := io.BytesIO(), "JPEG", quality=98, exif=exif)
    upright.save(tiff := io.BytesIO(), "TIFF", compression="tiff_lzw")
    page = visit(client)

    def hand_over(kind, content):
        page.evaluate(
            """([kind, bytes]) => {
                const data = new DataTransfer();
                data.items.add(new File([new Uint8Array(bytes)], kind));
                document.dispatchEvent(kind === "drop"
                    ? new DragEvent(kind, { dataTransfer: data })
                    : new ClipboardEvent(kind, { clipboardData: data }));
            }""",
            [kind, list(content)],
        )
        settle(page)

    for kind, file in (("drop", turned), ("paste", tiff)):
        hand_over(kind, file.getvalue())
        ask(page, "")
        shown = Image.open(io.BytesIO(page.locator("#stage").screenshot())).convert("RGB")
        assert np.abs(np.array(shown.resize(upright.size), int) - upright).mean() < 3
        ask(page, text)
        assert box_iou(seen(page), truth) > 0.5
    hand_over("drop", b"no photo")
    expect(page.get_by_role("alert")).to_contain_text("'drop' is not in a format")
    hand_over("drop", tiff.getvalue())
    expect(page.locator("#photos li")).to_have_count(2)


def test_on_a_phone_a_finger_draws_a_box_for_new_words(visit, client, scene):
    page = visit(client, viewport={"width": 360, "height": 700}, has_touch=True, is_mobile=True)
    choose(page, ("a" * 200 + ".png", scene.read_bytes()))
    screen = page.context.new_cdp_session(page)
    for kind, points in (("Start", [(10, 20)]), ("Move", [(70, 90)]), ("End", [])):
        touches = [dict(zip("xy", on_screen(page, point), strict=True)) for point in points]
        screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})
    ask(page, "zebra")
    page.keyboard.press("Enter")
    expect(page.locator("#corrections li")).to_contain_text("zebra10, 20, 70, 90")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_docs_answer_with_no_outside_assets(visit, client, scene):
    page = visit(client, "/docs")
    page.get_by_text("/ground", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    page.locator("input[type=file]").set_input_files(scene)
    with page.expect_response("**/ground") as arrival:
        page.get_by_role("button", name="Execute").click()
    assert arrival.value.json()[0]["text"] == "the left cup"


def test_an_empty_page_offers_the_sample_photos(visit, client):
    page = visit(client)
    page.get_by_role("button", name="A cup of coffee").click()
    expect(page.locator("#stage img")).to_have_js_property("naturalWidth", 600)
    ask(page, "the red shape")
    expect(page.locator("#box")).to_be_visible()
    expect(page.locator("#samples")).to_be_hidden()


def test_all_objects_show_and_what_is_not_there_can_still_be_labelled(visit, serve):
    patches().save(file := io.BytesIO(), "PNG")
    page = visit(serve(StandIn()))
    choose(page, ("patches.png", file.getvalue()))
    page.get_by_label("Runners-up").uncheck()
    ask(page, "red")
    expect(page.get_by_role("status")).to_have_text("2 objects match.")
    expect(page.locator("#stage .box:visible")).to_have_count(2)
    expect(page.get_by_role("button", name="Keep this box")).to_be_disabled()
    page.get_by_label("Runners-up").check()
    ask(page, "blue")
    expect(page.get_by_role("status")).to_contain_text("Not there")
    expect(page.locator("#stage .box:visible")).to_have_count(0)
    page.get_by_role("button", name="Take answer 1").click()
    expect(page.locator("#corrections li")).to_contain_text("blue1, 1, 9, 9")
