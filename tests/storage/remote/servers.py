"""Object stores on loopback, and a proxy in front of them that counts, delays and fails."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from tests.loopback import free_port

KEY, SECRET = "testing-key", "testing-secret-3f9a"


def environment(port):
    """What keeps a client on loopback, and away from the user's own credentials."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "NO_PROXY": "127.0.0.1",
    }


def unshared(namespace, setup):
    """What to put before a command to run it in a new namespace, after `setup`. Skips the test if there can be none."""
    prefix = ["unshare", "-r", namespace, "sh", "-c", f'{setup} && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare")
    return prefix


@contextmanager
def s3_server(folder):
    """The port of moto, or of the MinIO program that SHARDFMT_TEST_MINIO names."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    if minio := os.environ.get("SHARDFMT_TEST_MINIO"):
        command = [
            minio,
            "server",
            "--address",
            f"127.0.0.1:{port}",
            "--certs-dir",
            f"{folder}/certs",
            f"{folder}/data",
        ]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with serving(command, port, "/minio/health/cluster" if minio else "/", environment(port) | settings):
        yield port


@contextmanager
def serving(command, port, path=None, settings=()):
    """Run a server for a block, which begins once it listens and, given a `path`, answers that over HTTP."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | dict(settings), **quiet) as server:
        try:
            while not _is_ready(port, path):
                assert server.poll() is None, "the server did not start"
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def _is_ready(port, path):
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.connect()
            if path is None:
                return True
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except OSError:
        return False


class Request(NamedTuple):
    method: str
    path: str
    size: int  # Of the reply's body.


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` gives `None`, a status and code to answer with, "cut", "stall" or "lose reply"."""

    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.port, self.delay = upstream, self.server_address[1], 0.0
        self.writing = threading.Lock()
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def reset(self):
        self.requests, self.fault = [], lambda method, path: None

    def fail(self, how, method="GET", ending="", times=1):
        left = [how] * times
        self.fault = lambda m, path: left.pop() if left and m == method and path.endswith(ending) else None

    def downloaded(self):
        return sum(request.size for request in self.requests if request.path.endswith(".shard"))

    def answer(self, method, path, body, headers):
        # moto tests a condition and then writes, where S3 does both at once.
        is_conditional = method == "PUT" and {"if-match", "if-none-match"} & set(map(str.lower, headers))
        with self.writing if is_conditional else threading.Lock():
            return self.forward(method, path, body, headers)

    def forward(self, method, path, body, headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.upstream)) as connection:
            connection.request(method, path, body or None, headers)
            response = connection.getresponse()
            return response.status, response.getheaders(), response.read()

    def handle_error(self, *_):
        """Clients hang up, and some are killed."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(proxy.delay)
        fault = proxy.fault(self.command, self.path)
        if isinstance(fault, tuple):  # It quotes the secret, as a careless store might.
            status, headers = fault[0], []
            reply = f"<Error><Code>{fault[1]}</Code><Message>Not for {SECRET}</Message></Error>".encode()
        else:
            status, headers, reply = proxy.answer(self.command, self.path, body, dict(self.headers))
        reply = b"" if self.command == "HEAD" else reply
        proxy.requests.append(Request(self.command, self.path, len(reply)))
        if fault == "stall":
            self.rfile.read(1)  # Until the client gives up.
        elif fault != "lose reply":
            self.send_response_only(status)
            headers = {name.lower(): value for name, value in headers}
            if self.command != "HEAD" or "content-length" not in headers:
                headers["content-length"] = str(len(reply))
            for name in headers.keys() - {"connection", "transfer-encoding"}:
                self.send_header(name, headers[name])
            self.end_headers()
            self.wfile.write(reply[: len(reply) // 2] if fault == "cut" else reply)
        if isinstance(fault, str):
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass
