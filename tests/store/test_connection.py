"""A remote that is well, but slow over one entry or failing for one request."""

import importlib.util
import socketserver
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pipeline.store import shared
from pipeline.store.shared import Connection
from pipeline.system import events
from tests.support.projects import require

PATIENCE = 0.5
KEY, OTHER = "a" * 32, "b" * 32
LARGE = bytes(2 << 20)
LAST = len(LARGE) - 1


@pytest.fixture
def connect(tmp_path, monkeypatch):
    """Takes a handler and a URL's scheme. The connection's warnings are in `connect.warnings`."""
    require(importlib.util.find_spec("opendal"), "OpenDAL")
    monkeypatch.setattr(shared, "_PATIENCE", PATIENCE)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "word")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    def connect(handler, scheme="s3"):
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        address = f"127.0.0.1:{server.server_port}"
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://{address}")
        return Connection("s3://bucket" if scheme == "s3" else f"{scheme}://{address}", tmp_path)

    connect.warnings = []
    with ExitStack() as stack, events.listening(lambda event: connect.warnings.append(event.text)):
        yield connect


def http(get=(), put=()):
    """Each request takes the next of its method's answers. After those it succeeds."""
    answers = {"GET": list(get), "PUT": list(put)}

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            is_entry = KEY in self.path or OTHER in self.path
            waiting = answers[self.command]
            answer = (waiting.pop(0) if waiting else 200) if is_entry else 404
            if answer == "late":
                time.sleep(3 * PATIENCE)
            self.send_response(answer if isinstance(answer, int) else 200)
            self.send_header("Content-Length", "4")
            self.end_headers()
            for byte in b"data":
                self.wfile.write(bytes([byte]))
                time.sleep({"drip": PATIENCE / 2, "stall": 2 * PATIENCE}.get(answer, 0))

        do_GET = do_PUT = answer

        def log_message(self, *_):
            pass

    return Handler


@pytest.mark.parametrize("answers", [[503], [503, 503, 500], ["drip"], ["stall"]])
def test_a_read_outlasts_a_passing_failure_or_a_slow_answer(connect, answers):
    assert connect(http(get=answers)).download(KEY) == b"data"
    assert connect.warnings == []


def test_an_entry_that_always_fails_is_one_miss(connect):
    remote = connect(http(get=[500] * 4))
    assert [remote.download(KEY), remote.download(OTHER)] == [None, b"data"]


@pytest.mark.parametrize(("status", "warning"), [(413, "too large"), (403, "it is only read")])
def test_a_failed_upload_leaves_reading_on(connect, status, warning):
    remote = connect(http(put=[status] * 6))
    remote.upload(KEY, b"one")
    remote.upload(OTHER, b"two")
    assert remote.download(KEY) == b"data"
    (said,) = connect.warnings
    assert warning in said


@pytest.mark.parametrize("answers", [[503], ["late"] * 3])
def test_a_large_upload_gets_more_time_and_another_try(connect, answers):
    connect(http(put=answers)).upload(KEY, LARGE)
    assert connect.warnings == []


def test_a_large_entry_from_redis_is_not_taken_for_silence(connect):
    class SlowRedis(socketserver.StreamRequestHandler):
        """It sends 2 MiB a second."""

        def handle(self):
            while count := self.rfile.readline():
                words = [(self.rfile.readline(), self.rfile.readline().strip())[1] for _ in range(int(count[1:]))]
                self.wfile.write(self.answer(*words))

        def answer(self, command, name=b"", first=0, last=LAST):
            is_there = KEY.encode() in name
            if command.startswith(b"GET") and is_there:
                part = LARGE[int(first) : int(last) + 1]
                time.sleep(len(part) / len(LARGE))
                return b"$%d\r\n%s\r\n" % (len(part), part)
            numbers = {b"EXISTS": is_there, b"STRLEN": is_there * len(LARGE)}
            if command in numbers:
                return b":%d\r\n" % numbers[command]
            return {b"GET": b"$-1\r\n", b"PING": b"+PONG\r\n"}.get(command, b"+OK\r\n")

    assert connect(SlowRedis, "redis").download(KEY) == LARGE
    assert connect.warnings == []
