"""Object stores on loopback."""

import re
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, asked = self.server, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not asked or not server.ranges:
            return super().do_GET()
        data = Path(self.translate_path(self.path)).read_bytes()[int(asked[1]) : int(asked[2]) + 1]
        with server.lock:
            fault = next(server.faults, None)
            server.served.append(len(data))
        if fault == "busy":
            return self.send_error(503)
        if fault == "silent":
            time.sleep(1.5)
        self.send_response(206)
        self.send_header("Content-Length", len(data) - (fault == "short"))
        self.end_headers()
        self.close_connection = fault == "cut"
        self.wfile.write(data[:-1] if fault in ("short", "cut") else data)
        return None

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Clients hang up on the faults."""


@contextmanager
def web_server(folder):
    """`served` lists the size of each range sent, and each of `faults` spoils one."""
    with _Server(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.served, server.faults, server.ranges, server.lock = [], iter(()), True, threading.Lock()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def s3_server(listening):
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    application = DomainDispatcherApplication(create_backend_app)
    server = make_server(*listening.getsockname(), application, threaded=True, fd=listening.fileno())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield
    server.shutdown()
