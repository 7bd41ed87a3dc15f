"""Starting and stopping: the model on the caller's thread, and HTTP on another."""

import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import uvicorn

from mmref.apis.predictor import Predictor
from mmref.serve.app import build_app
from mmref.serve.guard import Guard
from mmref.serve.label_store import LabelStore
from mmref.serve.limits import Limits
from mmref.serve.listener import Listener
from mmref.serve.prelabelling import Prelabelling
from mmref.serve.service import Service
from mmref.serve.worker import Worker

_GRACE_SECONDS = 5


class Server(uvicorn.Server):
    """Warm and listening once it is made; it answers during `run`.

    With a `store`, its page labels that folder.
    """

    def __init__(
        self,
        model: Predictor,
        name: str,
        listener: Listener,
        limits: Limits,
        allowed_hosts: Sequence[str] = (),
        store: LabelStore | None = None,
    ) -> None:
        self.listener, self.worker = listener, Worker(limits)
        service = Service(model, limits.kept_bytes)
        self.prelabelling = Prelabelling(model, self.worker, store) if store else None
        app = build_app(service, self.worker, name, limits, self.prelabelling)
        super().__init__(
            uvicorn.Config(
                Guard(app, listener.is_loopback, allowed_hosts),
                ws="none",
                lifespan="off",
                log_level="warning",
                server_header=False,
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
        )
        service.warm_up()
        listener.listen()

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        """Serve until `stop`. Call it on the thread that loaded the model.

        Each thread that runs torch starts its own pool of threads, and two pools slow each other.
        """
        with ThreadPoolExecutor(1, "http") as pool:
            http = pool.submit(super().run, [self.listener.socket])
            http.add_done_callback(lambda _: self.worker.close())
            try:
                self.worker.run()
            finally:
                self.stop()
                if self.prelabelling:
                    self.prelabelling.stop()
        http.result()

    def stop(self) -> None:
        """Safe in any thread, and in a signal handler."""
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.worker.close()
        await super().shutdown(sockets)
