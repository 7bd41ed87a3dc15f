"""What a user does on the page, and what `mmref train` then reads."""

import zipfile

import numpy as np
from playwright.sync_api import expect

from tests.datasets.annotation_files import checked

PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}

expect.set_options(timeout=30_000)


def table_of(file):
    """Sorted (photo, text, boxes) of a table that has no faults."""
    if not file.exists() or len(file.read_text().splitlines()) < 2:
        return []
    report, records = checked(file)
    assert report["faults"] == []
    return sorted(
        (record.image.removeprefix(f"{file.parent}/"), text, sorted(record.boxes[meant].tolist()))
        for record in records
        for text, meant in zip(record.texts, record.targets, strict=True)
    )


class User:
    def __init__(self, page):
        self.page, self.field = page, page.locator("#text")
        self.settle()

    def settle(self):
        """Wait until the model has answered, and every change is saved."""
        self.page.locator("body:has(main[aria-busy=false]) #saved:text-is('Saved')").wait_for()

    def reload(self):
        self.page.reload()
        self.settle()

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.page.locator("main[aria-busy=false]").wait_for()

    def ask(self, text):
        self.field.fill(text)
        self.press("End")

    def on_screen(self, *points):
        image = self.page.locator("#stage img")
        place, width = image.bounding_box(), image.evaluate("image => image.naturalWidth")
        return (np.array(points) * place["width"] / width + [place["x"], place["y"]]).tolist()

    def drag(self, box):
        start, end = self.on_screen(box[:2], box[2:])
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end)
        self.page.mouse.up()

    def swipe(self, box):
        screen = self.page.context.new_cdp_session(self.page)
        start, *rest = self.on_screen(*np.linspace(box[:2], box[2:], 4))
        for kind, points in [("Start", [start]), *(("Move", [x]) for x in rest), ("End", [])]:
            touches = [{"x": x, "y": y} for x, y in points]
            screen.send(
                "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches}
            )

    def label(self, text, box):
        self.drag(box)
        self.ask(text)
        self.press("Enter")

    def open(self, text):
        self.page.locator("#labels").get_by_title(text, exact=True).click()

    def drop(self, *paths):
        """As from a file manager, so folders too."""
        screen = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            screen.send("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 300, "data": data})
        told = self.page.locator("#status:has-text('Added'), #problem:visible")
        told.first.wait_for()
        self.settle()

    def download(self, file):
        with self.page.expect_download() as arrival:
            self.click("Download zip")
        arrival.value.save_as(file)
        zipfile.ZipFile(file).extractall(file.with_suffix(""))
        return file.with_suffix("") / "corrections.csv"

    def sees(self, *labels):
        """This photo's labels, each as its text and what is under that."""
        expect(self.page.locator("#labels .open")).to_have_text(["".join(x) for x in labels])

    def seen(self, selector=".objects .box"):
        """Where an element is drawn, in the photo's pixels."""
        (x, y), (unit, _) = self.on_screen((0, 0), (1, 0))
        mark = self.page.locator(selector).first.bounding_box()
        x, y, unit = mark["x"] - x, mark["y"] - y, unit - x
        return np.array([x, y, x + mark["width"], y + mark["height"]]) / unit
