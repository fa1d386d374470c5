"""Carries loopback ports into and out of a network namespace that has no link to the machine."""

import contextlib
import ctypes
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


class Relays:
    def __init__(self, pid):
        """For the network namespace of that process."""
        # A socket belongs for good to the namespace of the thread that made it.
        self._inside = ThreadPoolExecutor(max_workers=1, initializer=_join_network, initargs=[pid])
        self._listeners = []

    def inward(self, port):
        self._serve(port, listen_with=socket.socket, connect_with=self._socket_inside)

    def outward(self, port):
        self._serve(port, listen_with=self._socket_inside, connect_with=socket.socket)

    def close(self):
        """Open connections end by themselves, with the programs inside."""
        for listener, accepting in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            accepting.join()
            listener.close()
        self._inside.shutdown()

    def _socket_inside(self):
        return self._inside.submit(socket.socket).result()

    def _serve(self, port, listen_with, connect_with):
        listener = listen_with()
        listener.bind(("127.0.0.1", port))
        listener.listen()

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    _in_background(_relay, listener.accept()[0], connect_with(), port)

        self._listeners.append((listener, _in_background(accept)))


def _join_network(pid):
    with Path(f"/proc/{pid}/ns/net").open() as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


def _in_background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _relay(client, server, port):
    with client, server, contextlib.suppress(OSError):
        server.connect(("127.0.0.1", port))
        replies = _in_background(_copy, server, client)
        _copy(client, server)
        replies.join()


def _copy(source, target):
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
