"""Where the dashboard is reached: a free port, and its address behind a proxy."""

import os
import re
import secrets
import socket
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from faultlens.core.base import UserError
from faultlens.core.base.launch_variables import PROXY_TOKEN_PARAMETER

_ADDRESS = re.compile(r"https?://(\w[\w.-]*|\[[0-9a-f:]+\])(:\d{1,5})?(/[^\s?#]*)?", re.IGNORECASE)
_TOKEN_BYTES = 8


def new_token() -> str:
    return secrets.token_hex(_TOKEN_BYTES)


@dataclass(frozen=True)
class Proxy:
    address: str  # of the dashboard as the browser sees it, without a closing slash
    token: str  # a proxy may let anyone through

    @classmethod
    def of(cls, address: str, port: int, token: str) -> Self:
        filled = str(address).strip().replace("{port}", str(port))
        if not _ADDRESS.fullmatch(filled):
            prefix = os.environ.get("JUPYTERHUB_SERVICE_PREFIX", "/user/YOU/")
            raise UserError(
                "--proxy takes the dashboard's whole address as the browser shows it, such as "
                f"https://YOUR-HUB{prefix}proxy/{{port}}/, not {address!r}."
            )
        return cls(filled.rstrip("/"), token)

    @property
    def host(self) -> str:
        return str(urlsplit(self.address).hostname)

    def link(self, page: str = "") -> str:
        return f"{self.address}/{page}?{PROXY_TOKEN_PARAMETER}={self.token}"


LOOPBACK = "127.0.0.1"
_USUAL_PORTS = range(8501, 8601)


def free_port(host: str, wanted: int | None) -> int:
    ports = _USUAL_PORTS if wanted is None else [wanted]
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in ports:
        try:
            socket.create_server((host, port), family=family).close()
        except (OSError, OverflowError) as error:
            cause = error
        else:
            return port
    raise UserError(f"Cannot listen on {host}, port {port}: {cause}. Give another --port or --host.")
