"""Receiving bodies, with bounds on their size, their time and how many are held at once."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from mmref.serve.limits import MB, STOPPING, BusyError

_SMALL_BYTES = 2**16  # A question about a kept photo never has to wait for a place.


class Intake:
    """Used on the event loop only."""

    def __init__(self, places: int, max_bytes: int, seconds: float, mend: str) -> None:
        self._free, self._max_bytes, self._seconds, self._mend = places, max_bytes, seconds, mend

    @contextmanager
    def admit(self, request: Request) -> Iterator[Request]:
        """`request` with a bounded body. A large one holds a place until the block ends."""
        self._check_size(int(request.headers.get("content-length", 0)))
        deadline = asyncio.get_running_loop().time() + self._seconds
        received, has_place = 0, False

        async def receive() -> Message:
            nonlocal received, has_place
            try:
                async with asyncio.timeout_at(deadline):
                    message = await request.receive()
            except TimeoutError:
                late = f"The request did not arrive within {self._seconds:g} seconds."
                raise HTTPException(408, late, {"Connection": "close"}) from None
            except asyncio.CancelledError:  # The server's grace for stopping is over.
                raise BusyError(STOPPING) from None
            received += len(message.get("body", b""))
            self._check_size(received)
            if received > _SMALL_BYTES and not has_place:
                if not self._free:
                    raise BusyError("The server holds as many uploads as it can.")
                self._free, has_place = self._free - 1, True
            return message

        try:
            yield Request(request.scope, receive)
        finally:
            self._free += has_place

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            limit = f"The request is past the limit of {self._max_bytes / MB:g} MB."
            raise HTTPException(413, f"{limit} {self._mend}")
