"""Starts `tabmill serve` on a free port of this machine, and talks to it."""

import http.client
import io
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from conftest import COMMAND, HANG_SECONDS
from prometheus_client.parser import text_string_to_metric_families

JSON, CSV, ARROW = "application/json", "text/csv", "application/vnd.apache.arrow.stream"
ROW = {"age": 31, "spend": 20.5, "plan": "b"}


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def notes(self):
        return json.loads(self.headers.get("Tabmill-Notes", "[]"))

    def is_error(self, status, pattern):
        assert self.status == status, self.body
        assert re.search(pattern, self.json["error"]), self.body
        return True


class Server:
    def __init__(self, process, port, log):
        self.process, self.port, self.log_file = process, port, log

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=HANG_SECONDS)

    def socket(self, start=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), HANG_SECONDS)
        connection.sendall(start)
        return connection

    def request(self, method, path, body=None, headers=None):
        with closing(self.connect()) as connection:
            connection.request(method, path, body, headers or {})
            return read(connection.getresponse())

    def get(self, path, **headers):
        return self.request("GET", path, headers=headers)

    def post(self, body, query="", content_type=JSON, path="/predict", **headers):
        body = json.dumps(body) if isinstance(body, list | dict) else body
        body = body.encode() if isinstance(body, str) else body
        return self.request(
            "POST", f"{path}?{query}", body, {"Content-Type": content_type} | headers
        )

    def metrics(self):
        """Each sample, under its name without the prefix and then its labels' values."""
        families = text_string_to_metric_families(self.get("/metrics").body.decode())
        return {
            (sample.name.removeprefix("tabmill_"), *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    def log(self):
        return self.log_file.read_text()

    def wait_until(self, condition):
        deadline = time.monotonic() + HANG_SECONDS
        while not condition():
            assert self.process.poll() is None, self.log()
            assert time.monotonic() < deadline
            time.sleep(0.01)


@contextmanager
def serving(*arguments, folder=None, token=None):
    """A running server, which must then stop cleanly and have printed only its address."""
    environment = {name: value for name, value in os.environ.items() if name != "TABMILL_TOKEN"}
    environment |= {"TABMILL_TOKEN": token} if token else {}
    command = [COMMAND, "serve", *map(str, arguments), "--port", "0"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=log, text=True
        ) as process,
    ):
        try:
            address = re.search(r" at http://127\.0\.0\.1:(\d+)$", process.stdout.readline())
            assert address, Path(log.name).read_text()
            yield Server(process, int(address[1]), Path(log.name))
            process.terminate()
            assert process.wait(HANG_SECONDS) == 0
            assert process.stdout.read() == ""
        finally:
            process.kill()


def read(response):
    return Answer(response.status, response.headers, response.read())


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return read(response)


def head(length, *more):
    """The headers of a request for predictions, without its body."""
    lines = ["POST /predict HTTP/1.1", "Host: localhost", f"Content-Type: {JSON}", *more]
    return "\r\n".join([*lines, f"Content-Length: {length}", "", ""]).encode()


def arrow_bytes(table, writer=pa.ipc.new_stream, compression=None, batch_rows=None):
    sink = io.BytesIO()
    with writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as out:
        out.write_table(table, batch_rows)
    return sink.getvalue()
