"""A server's socket, and the running of its process."""

import asyncio
import ipaddress
import logging
import signal
import socket
from collections.abc import Callable, Coroutine
from typing import Any

from aliquot._core.base import AliquotError

log = logging.getLogger(__name__)


def listen(address: str, port: int) -> socket.socket:
    try:
        family, _, protocol, _, where = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[
            0
        ]
        # With the protocol named, asyncio turns off Nagle's delay on each connection.
        bound = socket.create_server(where, family=family, backlog=1024)
        return socket.socket(family, socket.SOCK_STREAM, protocol, bound.detach())
    except (OSError, UnicodeError) as error:
        raise AliquotError(
            f"Cannot listen on {address}:{port}: {error}. Choose another --host or --port."
        ) from error


def endpoint_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if not address.is_loopback:
        log.warning("Listening beyond loopback. Requests are signed, but not encrypted.")
    if address.is_unspecified:
        host = "::1" if address.version == 6 else "127.0.0.1"
    return f"http://[{host}]:{port}" if address.version == 6 else f"http://{host}:{port}"


def on_stop_signals(leave: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, leave)


def run_explaining(server: Coroutine[Any, Any, None]) -> None:
    """An expected fault comes out as itself, from however deep in its duties."""
    try:
        asyncio.run(server)
    except ExceptionGroup as errors:
        fault, others = errors.split(AliquotError)
        if others:
            raise
        first: BaseException | None = fault
        while isinstance(first, ExceptionGroup):
            first = first.exceptions[0]
        raise first or errors from None
