"""Refuses a page under a host name that the dashboard was not started for, and says what to do.

Streamlit refuses only the page's socket, which leaves it blank.
"""

from collections.abc import Sequence

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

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
