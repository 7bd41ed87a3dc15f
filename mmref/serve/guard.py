"""Keeps other web sites from using the server through its user's browser."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mmref.serve.listener import is_loopback

_POLICY = (
    "default-src 'none'; script-src {code}; style-src {code}; img-src 'self' data: blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_PAGE_POLICY = _POLICY.format(code="'self'") + "; require-trusted-types-for 'script'"
_DOCS_POLICY = _POLICY.format(code="'self' 'unsafe-inline'")  # Swagger UI starts inline.


def _name_in(address: str) -> str:
    """The host in a URL, or in `host:port`."""
    try:
        return urlsplit(address if "//" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


class Guard:
    def __init__(self, app: ASGIApp, is_private: bool, allowed_hosts: Sequence[str]) -> None:
        self.app, self.is_private = app, is_private
        self.allowed = set(map(_name_in, allowed_hosts)) - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                is_docs = scope["path"] == "/docs"
                headers["Content-Security-Policy"] = _DOCS_POLICY if is_docs else _PAGE_POLICY
                headers["X-Content-Type-Options"] = "nosniff"
                headers["Cross-Origin-Resource-Policy"] = "same-origin"  # Nor show its photos.
                headers["Cache-Control"] = "no-cache"
            await send(message)

        objection = self._objection(Headers(scope=scope))
        app = JSONResponse({"detail": objection}, 403) if objection else self.app
        await app(scope, receive, send_with_policy)

    def _objection(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        mend = "If that name is yours, start the server with --allow-host."
        # A site can point its own name at 127.0.0.1, but the browser still sends that name.
        name = _name_in(host)
        if self.is_private and not is_loopback(name) and name not in self.allowed:
            return f"This server does not answer to the name {name!r}. {mend}"
        if origin and origin.partition("://")[2] != host and _name_in(origin) not in self.allowed:
            return f"This server does not answer pages from {origin!r}. {mend}"
        return None
