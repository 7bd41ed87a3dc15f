"""The port that the server listens on."""

import errno
import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from mmref.utils.errors import MMRefError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Listener:
    """Takes the port at once, but refuses connections until `listen`."""

    def __init__(self, host: str, port: int) -> None:
        self.host, self.port = host, port
        with self._explaining():
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            family, kind, _, _, address = min(found)  # IPv4, for a name that has both.
            # asyncio turns Nagle's algorithm off only if the socket names its protocol.
            # Left on, it holds each reply's body back for 40 ms.
            self.socket = socket.socket(family, kind, socket.IPPROTO_TCP)
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            self.socket.bind(address)
        bound, self.port = self.socket.getsockname()[:2]
        self.is_loopback = is_loopback(bound)
        if ipaddress.ip_address(bound).is_unspecified:
            bound = "localhost"
        self.url = f"http://{f'[{bound}]' if ':' in bound else bound}:{self.port}"

    def listen(self) -> None:
        with self._explaining():
            self.socket.listen()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                raise MMRefError(
                    f"Port {self.port} is in use. Stop what uses it, or choose another with --port."
                ) from error
            raise MMRefError(
                f"Cannot listen on {self.host!r}, port {self.port}: "
                f"{getattr(error, 'strerror', error)}. Check --host and --port."
            ) from error
