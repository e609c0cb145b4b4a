"""Who may ask, and the headers that hold a browser to this server alone."""

import hashlib
import hmac
import ipaddress
import logging
import re
import traceback

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from medalike.web.failures import problem

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    # What a browser kept on disk would outlive a patient's erasure.
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_HOST = re.compile(r"(?:\[([0-9a-f:]+)\]|([^:]+))(?::\d+)?")
_PLACE = re.compile(r'^ +File ".+\.py", line \d+, in \S+$', re.MULTILINE)
_log = logging.getLogger("medalike.web")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def session_cookie(token: str) -> tuple[str, str]:
    """Its name and value. Servers on one host share cookies, so each token has a name of its own."""
    digest = hmac.new(token.encode(), b"session", hashlib.sha256).hexdigest()
    return f"medalike-{digest[:8]}", digest[8:]


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            await (self._refusal(Request(scope)) or self._app)(scope, receive, send_with_headers)
        except ClientDisconnect:
            await Response(status_code=400)(scope, receive, send_with_headers)
        except Exception as error:
            # Its message may quote a file or a label, so only its kind and place are logged.
            places = _PLACE.findall("".join(traceback.format_exception(error)))
            _log.error("A request failed with %s at\n%s", type(error).__name__, "\n".join(places))
            if not started:
                failure = problem(500, "medalike failed on this request; its terminal shows where.")
                await failure(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        name = _HOST.fullmatch(host)
        # A site can point its own name at this machine, but it cannot learn the token.
        if self._token is None and not (name and is_loopback(name[1] or name[2])):
            return problem(403, "This server answers to localhost alone; for another name, give --token.")
        if not request.scope["path"].startswith("/api/"):
            return None
        is_foreign = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
        if is_foreign or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return problem(403, "Other sites may not use this server; open its own page.")
        if self._token is not None and not _knows(request, self._token):
            sentence = "This server needs its token; use the one that 'medalike serve' was given or printed."
            return problem(401, sentence, {"WWW-Authenticate": "Bearer"})
        return None


def _knows(request: Request, token: str) -> bool:
    name, value = session_cookie(token)
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return hmac.compare_digest(given.encode(), token.encode())
    return hmac.compare_digest(request.cookies.get(name, "").encode(), value.encode())
