"""Who may connect: only by a known host name, and in shared mode or behind a proxy only with the access token."""

import hmac
import secrets
from collections.abc import Sequence
from urllib.parse import urlencode

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from faultlens.core.base.launch_variables import PROXY_TOKEN_PARAMETER, VISITOR_COOKIE

_ASK = f"""<!doctype html><title>faultlens</title><body style="font:16px system-ui;max-width:26rem;margin:20vh auto">
<h1>faultlens</h1><form><p>Enter the access token that the host's terminal shows.</p>
<input name="{PROXY_TOKEN_PARAMETER}" aria-label="Access token" autofocus> <button>Enter</button></form>"""
_PARAMETERS = ("token", PROXY_TOKEN_PARAMETER)
_A_WEEK = 7 * 24 * 3600


class Gate:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        visit = HTTPConnection(scope)
        cookie = f"faultlens_token_{visit.url.port or 0}"  # browsers share a host's cookies between its ports
        in_address = (visit.query_params.get(name, "").strip() for name in _PARAMETERS)
        if scope["type"] == "http" and any(map(self._is_token, in_address)):
            return await self._admit(visit, cookie)(scope, receive, send)
        if self._is_token(visit.cookies.get(cookie, "")) and visit.cookies.get(VISITOR_COOKIE):
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close", "code": 1008})
        return await HTMLResponse(_ASK, 403)(scope, receive, send)

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(), self._token)

    def _admit(self, visit: HTTPConnection, cookie: str) -> RedirectResponse:
        """Move the token from the address into a cookie, so that a copied link does not carry it.

        A proxy may serve us under a path that we do not see. So the redirect is relative, and the cookies name no
        path: a browser then keeps them to that one, and from the other users of a hub.
        """
        query = urlencode(
            [(name, value) for name, value in visit.query_params.multi_items() if name not in _PARAMETERS]
        )
        response = RedirectResponse(f"./{visit.url.path.rpartition('/')[2]}" + (f"?{query}" if query else ""), 303)
        visitor = visit.cookies.get(VISITOR_COOKIE) or secrets.token_hex(12)
        for name, value in ((cookie, self._token.decode()), (VISITOR_COOKIE, visitor)):
            response.set_cookie(name, value, _A_WEEK, path=None, httponly=True, samesite="lax")
        return response


_REFUSAL = """faultlens was not started for this address, so it refuses the page.

If you reach it through a proxy, start it with --proxy and the address that your browser shows. On JupyterHub:

    faultlens --proxy "https://YOUR-HUB/user/YOU/proxy/{port}/"

In Python, give open_dashboard the same as proxy="...". To share it on a network instead, use --host.
"""


class KnownHosts:
    def __init__(self, app: ASGIApp, hosts: Sequence[str]) -> None:
        self._app = app
        self._hosts = {host.strip("[]").lower() for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not self._hosts & {"*", HTTPConnection(scope).url.hostname}:
            return await PlainTextResponse(_REFUSAL, 403)(scope, receive, send)
        return await self._app(scope, receive, send)
