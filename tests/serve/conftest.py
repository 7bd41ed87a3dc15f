import os
import shutil
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from playwright.sync_api import sync_playwright

from mmref.serve.folder import PhotoFolder
from mmref.serve.label_store import LabelStore
from mmref.serve.limits import Limits
from mmref.serve.listener import Listener
from mmref.serve.server import Server
from tests.stand_in import patches

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@contextmanager
def running(model, allowed_hosts=(), folder=None, **limits):
    """A client of a real server on a free loopback port."""
    with Listener("127.0.0.1", 0) as listener:
        store = folder and LabelStore(PhotoFolder(folder))
        server = Server(model, "scenes", listener, Limits(**limits), allowed_hosts, store)
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            with httpx.Client(base_url=listener.url, timeout=60, trust_env=False) as client:
                client.server = server
                yield client
        finally:
            server.stop()
            thread.join()


@pytest.fixture(scope="module")
def client(model):
    with running(model) as client:
        yield client


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda model, **options: stack.enter_context(running(model, **options))


@pytest.fixture
def folder(tmp_path):
    """1.png, 2.png and 10.png: the stand-in's photo, each with a corner of its own."""
    (folder := tmp_path / "cups").mkdir()
    for number in (1, 2, 10):
        photo = patches()
        photo.putpixel((63, 47), (number, 0, 0))
        photo.save(folder / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. $CHROMIUM names a browser that is not found by itself."""
    name = os.environ.get("CHROMIUM") or next(filter(shutil.which, BROWSERS), None)
    if not name:
        pytest.skip("The page's tests need Chromium. Install it, or name it in $CHROMIUM.")
    with sync_playwright() as playwright:
        # Without a GPU, Chromium would imitate one on the processor.
        yield playwright.chromium.launch(
            executable_path=shutil.which(name) or name, args=["--disable-gpu"]
        )


@pytest.fixture
def visit(browser):
    """Opens a page, which may not throw, break its policy or turn to another server."""
    contexts, faults = [], []

    def open_page(url, path="/", beside=None, **options):
        if not beside:
            contexts.append(
                browser.new_context(**{"viewport": {"width": 900, "height": 700}} | options)
            )
        page, url = (beside.context if beside else contexts[-1]).new_page(), str(url)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda x: x.accept() if x.type == "beforeunload" else faults.append(x))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        ours = (url, "data:", "blob:")
        page.on("request", lambda sent: sent.url.startswith(ours) or faults.append(sent.url))
        page.goto(url + path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
