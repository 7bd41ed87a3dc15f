import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from mmref.serve.limits import Limits
from mmref.serve.listener import Listener
from mmref.serve.server import Server


@contextmanager
def running(model, allowed_hosts=(), **limits):
    """A client of a real server on a free loopback port."""
    with Listener("127.0.0.1", 0) as listener:
        server = Server(model, "scenes", listener, Limits(**limits), allowed_hosts)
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
