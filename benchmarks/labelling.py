"""How soon the page of `mmref label` opens on a large folder, and answers on the next photo.

    python benchmarks/labelling.py PHOTOS [--count 5000] [--model MODEL] [--threads N]

It fills a scratch folder with PHOTOS over and over, labels each three times, and drives Chromium.
"""

import argparse
import os
import shutil
import tempfile
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from serving import serving

from mmref.apis.benchmark import EXPRESSIONS, processor_name
from mmref.utils.media import photos_in

# From the last key press or change of text until the page has nothing more to wait for.
STOPWATCH = """
    let start = 0;
    for (const kind of ["keydown", "input"]) {
        addEventListener(kind, () => ([start, window.took] = [performance.now(), 0]), true);
    }
    new MutationObserver(() => {
        const isReady = document.querySelector("main")?.ariaBusy === "false";
        const isSaved = document.querySelector("#saved")?.textContent === "Saved";
        if (isReady && isSaved) window.took ||= performance.now() - start;
    }).observe(document, { attributes: true, childList: true, subtree: true });
"""


def fill(folder: Path, photos: list[Path], count: int) -> None:
    rows = ["image,text,x1,y1,x2,y2"]
    for number, photo in enumerate(islice(cycle(photos), count)):
        name = f"{number}{photo.suffix}"
        if number < len(photos):
            shutil.copyfile(photo, folder / name)
        else:
            os.link(folder / f"{number % len(photos)}{photo.suffix}", folder / name)
        rows += [f"{name},thing number {n},{n},{n},20,20" for n in range(3)]
    (folder / "labels.csv").write_text("\n".join(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="PHOTOS")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=12)
    parser.add_argument("--look", type=float, default=1.5, help="seconds spent on each photo")
    args, options = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        fill(Path(scratch), photos_in(args.folder)[:100], args.count)
        chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.add_init_script(STOPWATCH)

        def took() -> float:
            return page.wait_for_function("() => window.took", polling=100).json_value()

        with serving("label", scratch, *options) as (url, _):
            page.goto(url)
            opening, times = took(), []
            for run in range(args.runs):
                page.wait_for_timeout(1000 * args.look)
                page.locator("#text").fill(EXPRESSIONS[run % len(EXPRESSIONS)])
                question = took()
                page.keyboard.press("PageDown")
                following = took()
                page.wait_for_timeout(1000 * args.look)
                page.keyboard.press("Enter")
                times.append((question, following, took()))
    question, following, saving = np.median(times, axis=0)
    print(f"{args.count:,} photos and {3 * args.count:,} labels, {processor_name()}")
    print(f"  The page opens in {opening / 1000:.2f} s. Medians of {args.runs} photos:")
    print(f"  A question about the open photo: {question:.0f} ms")
    print(f"  The next photo with its answer: {following:.0f} ms, {following / question:.2f} times")
    print(f"  Saving a label: {saving:.0f} ms")


if __name__ == "__main__":
    main()
