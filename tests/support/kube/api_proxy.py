"""Stands between one client and the real API server, and gets in the way when told to."""

import contextlib
import json
import socket
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.support.needs import eventually

REFUSALS = {
    "throttle": (429, "TooManyRequests", "Too many requests"),
    "refuse": (403, "Forbidden", "exceeded quota"),
    "conflict": (409, "Conflict", "Operation cannot be fulfilled on resourcequotas"),
}


class Hold:
    def __init__(self):
        self.has_caught, self.is_over = threading.Event(), threading.Event()

    def wait(self):
        eventually(self.has_caught.is_set, "the request")


class ApiProxy:
    """`meddle` gets each request, and may return "lose reply" or a key of REFUSALS."""

    def __init__(self, plane):
        self._plane = plane
        self.meddle = lambda request: None
        self.verdicts = Counter()
        self.watches = set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.proxy, self._server.http = self, plane.client()
        self._server.handle_error = lambda *_: None  # the client may leave at any moment
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self.cut_watches()
        self._server.server_close()
        self._server.http.close()

    @contextlib.contextmanager
    def meddling(self, meddle):
        usual, self.meddle = self.meddle, meddle
        try:
            yield
        finally:
            self.meddle = usual

    @contextlib.contextmanager
    def holding(self, method, path_end):
        """Such requests wait here until the block ends."""
        hold = Hold()

        def meddle(request):
            if request.method == method and request.url.path.endswith(path_end):
                hold.has_caught.set()
                hold.is_over.wait()

        try:
            with self.meddling(meddle):
                yield hold
        finally:
            hold.is_over.set()

    def cut_watches(self):
        for connection in list(self.watches):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _pass_on(self):
        proxy, http = self.server.proxy, self.server.http
        request = http.build_request(
            self.command,
            self.path,
            content=self.rfile.read(int(self.headers.get("Content-Length", 0))),
            headers={"Content-Type": self.headers.get("Content-Type", "application/json")},
            timeout=None,
        )
        verdict = proxy.meddle(request)
        proxy.verdicts[verdict] += 1
        if verdict in REFUSALS:
            status, reason, message = REFUSALS[verdict]
            return self._reply(
                status, [json.dumps({"reason": reason, "message": message}).encode()]
            )
        with contextlib.closing(http.send(request, stream=True)) as reply:
            if verdict == "lose reply":
                self.close_connection = True
                return None
            if "watch" not in request.url.params:
                return self._reply(reply.status_code, reply.iter_bytes())
            upstream = reply.extensions["network_stream"].get_extra_info("socket")
            proxy.watches.add(upstream)
            try:
                return self._reply(reply.status_code, reply.iter_bytes())
            finally:
                proxy.watches.discard(upstream)

    def _reply(self, status, chunks):
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        if status == httpx.codes.TOO_MANY_REQUESTS:
            self.send_header("Retry-After", "1")
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _pass_on  # noqa: N815
