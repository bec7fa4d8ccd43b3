"""Where a dashboard can listen."""

import socket

from faultlens.core.base.errors import UserError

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
