"""How much the server takes on."""

from dataclasses import dataclass

MB = 2**20
MAX_EXPRESSIONS = 100
MAX_TOP_K = 100
MAX_ZIPPED_PHOTOS = 1000
MAX_TEXT_BYTES = 4 * MB  # Once parsed, text takes many times its size.
STOPPING = "The server is stopping."


@dataclass(frozen=True)
class Limits:
    """The bounds on a server's queues, uploads and memory.

    Attributes:
        queue: Photos that may wait for the model.
        quick_queue: Quick questions, about photos already encoded, that may wait beside them.
        upload_seconds: For the body of a request to arrive.
        kept_bytes: For encoded photos. The one that was asked about longest ago makes room.
    """

    queue: int = 8
    quick_queue: int = 64
    upload_bytes: int = 32 * MB
    upload_seconds: float = 120
    zip_bytes: int = 1024 * MB
    kept_bytes: int = 256 * MB


class BusyError(Exception):
    """The request may be fine, but the server has no room for it now."""
