"""Who may use the server, and what a request may cost."""

import gzip
import itertools
import json
import os
from contextlib import ExitStack, closing

import numpy as np
import pyarrow as pa
import pytest
from conftest import HANG_SECONDS
from servers import ARROW, CSV, JSON, ROW, answer_on, arrow_bytes, head, read, serving

pytestmark = pytest.mark.slow
MAX_ROWS, MAX_BYTES = 1000, 1_000_000


@pytest.fixture(scope="module")
def path(tmp_path_factory, model):
    path = tmp_path_factory.mktemp("limits") / "churn.tabmill"
    model.save(path)
    return path


@pytest.fixture(scope="module")
def server(path):
    with serving(path, "--max-rows", MAX_ROWS, "--max-body", "1MB", "--threads", 1) as server:
        yield server


def table(rows, **columns):
    return pa.table({name: [cell] * rows for name, cell in ROW.items()} | columns)


@pytest.mark.parametrize(
    ("arguments", "token", "message"),
    [
        (["--host", "0.0.0.0"], None, "TABMILL_TOKEN or --token-file, or say --no-auth"),
        ([], "", "the token is empty"),
        (["--no-auth"], "word", "Remove one"),
        (["--token-file", "absent"], None, "cannot read absent"),
        (["--timeout", "0"], None, "seconds above 0"),
        (["--max-body", "lots"], None, "such as 64MB"),
    ],
)
def test_unsafe_or_wrong_settings_are_refused(cli, path, arguments, token, message):
    environment = {name: value for name, value in os.environ.items() if name != "TABMILL_TOKEN"}
    environment |= {} if token is None else {"TABMILL_TOKEN": token}
    done = cli(
        "serve", path, "--port", 0, *arguments, status=2, env=environment, timeout=HANG_SECONDS
    )
    assert message in done.stderr


def test_a_port_in_use_is_an_error(cli, path, server):
    done = cli("serve", path, "--port", server.port, status=2, timeout=HANG_SECONDS)
    assert "--port 0" in done.stderr


@pytest.mark.parametrize("source", ["variable", "file"])
def test_a_token_guards_all_but_the_probes(path, tmp_path, source):
    (tmp_path / "token").write_text("s3cret\n")
    flags = ["--token-file", tmp_path / "token"] if source == "file" else []
    with serving(path, *flags, token="s3cret" if source == "variable" else None) as server:
        for wrong in ("", "Bearer", "Bearer s3cre", "Bearer s3crets", "Basic s3cret", "s3cret"):
            assert server.post([ROW], Authorization=wrong).is_error(401, "Bearer TOKEN")
        for route in ("/metrics", "/openapi.json", "/v2", "/v2/models/churn", "/v2/models/other"):
            assert server.get(route).headers["WWW-Authenticate"] == "Bearer"
        assert server.post({}, path="/v2/models/churn/infer").status == 401
        assert server.get("/health").json == {"status": "ok"}
        assert server.get("/v2/health/ready").status == 200

        right = {"Authorization": "bearer s3cret", "Host": "models.example"}
        assert server.post([ROW], **right).status == 200
        assert "fingerprint" in server.get("/health", **right).json
        assert server.get("/openapi.json", **right).json["security"] == [{"token": []}]
        assert "s3cret" not in server.log()


def test_without_a_token_only_local_names_are_answered(server, path):
    assert server.post([ROW], Host=f"localhost:{server.port}").status == 200
    assert server.post([ROW], Host="models.example").is_error(403, "--no-auth")
    with serving(path, "--no-auth") as open_server:
        assert open_server.post([ROW], Host="models.example").status == 200


@pytest.mark.parametrize(
    ("content_type", "encode"),
    [
        (JSON, lambda rows: [ROW] * rows),
        (CSV, lambda rows: "age,spend,plan,remark\n" + '31,20.5,b,"two\nlines"\n' * rows),
        (ARROW, lambda rows: arrow_bytes(table(rows), batch_rows=400)),
        (ARROW, lambda rows: arrow_bytes(table(rows), pa.ipc.new_file, "lz4")),
    ],
)
def test_the_limit_on_rows_is_exact(server, content_type, encode):
    assert len(server.post(encode(MAX_ROWS), content_type=content_type).json) == MAX_ROWS
    answer = server.post(encode(MAX_ROWS + 1), content_type=content_type)
    assert answer.is_error(413, "1,000 rows.*--max-rows")


def test_a_large_body_is_refused_however_it_is_sent(server):
    assert server.post(json.dumps([ROW]).ljust(MAX_BYTES)).status == 200
    with server.socket(head(MAX_BYTES + 1)) as connection:
        assert answer_on(connection).is_error(413, "1,000,000 bytes.*--max-body")
    # This client reads nothing until it has sent everything.
    assert server.post(b" " * 20 * MAX_BYTES).status == 413
    assert server.post(itertools.repeat(b" " * 50_000, 30)).status == 413
    assert server.post([{str(name): 1 for name in range(11_000)}]).is_error(413, "columns")
    assert server.get("/health", Padding="x" * 70_000).status == 431


def test_a_small_body_cannot_expand_beyond_the_limits(server):
    long = "x" * 100_000
    keys, ends = pa.array(np.zeros(100, "int8")), pa.array([100], "int32")
    bodies = [
        arrow_bytes(table(100, plan=[long] * 100), compression="zstd"),
        arrow_bytes(table(100, plan=[long] * 100), pa.ipc.new_file, "lz4"),
        arrow_bytes(table(100, plan=pa.DictionaryArray.from_arrays(keys, [long]))),
        arrow_bytes(table(100, plan=pa.RunEndEncodedArray.from_arrays(ends, [long]))),
    ]
    for body in bodies:
        assert len(body) < MAX_BYTES
        assert server.post(body, content_type=ARROW).is_error(413, "decoded Arrow")
    nulls = arrow_bytes(pa.table({name: pa.nulls(10_000_000) for name in ROW}))
    assert server.post(nulls, content_type=ARROW).is_error(413, "rows")
    packed = gzip.compress(b"age,spend,plan\n31,20.5,b\n")
    assert server.post(packed, content_type=CSV).status == 400


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_damaged_arrow_is_the_clients_error(server, writer):
    body = arrow_bytes(table(3, plan=pa.array("aba").dictionary_encode()), writer, "lz4")
    assert server.post(body[:-30], content_type=ARROW).is_error(400, "as Arrow")
    with closing(server.connect()) as connection:
        for at in range(0, len(body), 3):
            damaged = body[:at] + bytes([body[at] ^ 0x55]) + body[at + 1 :]
            connection.request("POST", "/predict", damaged, {"Content-Type": ARROW})
            assert read(connection.getresponse()).status in (200, 400, 413), at


def test_unfinished_large_bodies_hold_bounded_memory_and_stop_no_small_request(server):
    large = json.dumps([ROW]).ljust(MAX_BYTES).encode()
    with ExitStack() as stack:
        for _ in range(12):
            stack.enter_context(server.socket(head(MAX_BYTES) + large[:-1]))
        server.wait_until(lambda: server.metrics().get(("requests_total", "predict", "429")))
        assert server.post([ROW]).status == 200
    server.wait_until(lambda: server.post(large).status == 200)


def test_slow_clients_are_cut_off(path):
    with serving(path, "--timeout", 0.2, "--idle-timeout", 0.5) as server:
        with server.socket(head(100) + b"[") as connection:
            assert answer_on(connection).is_error(408, "--timeout")
        for start in (b"", b"POST /predict HTTP/1.1\r\n"):
            with server.socket(start) as connection:
                assert connection.recv(1) == b""


def test_a_client_that_reads_no_answer_loses_its_connection(path):
    flags = ["--max-connections", 1, "--idle-timeout", 1]
    body = json.dumps([ROW | {"copy": "x" * 100_000}] * 150).encode()
    request = head(len(body)).replace(b"/predict", b"/predict?keep=copy") + body
    with serving(path, *flags) as server, server.socket(request):
        # Only one connection is served at a time, so this waits for the end of the first.
        assert server.metrics()["rows_total",] == 150


def test_a_prediction_that_takes_too_long_is_refused(path):
    rows = "age,spend,plan\n" + "1,2,b\n" * 100_000
    with serving(path, "--timeout", 0.01) as server:
        # On a busy machine the time may run out at an earlier step.
        server.wait_until(lambda: b"predicting took" in server.post(rows, "reasons=3", CSV).body)
        assert server.metrics()["requests_total", "predict", "413"] == 1
        server.wait_until(lambda: server.post([ROW]).status == 200)


def test_256_connections_are_open_at_once(server):
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(server.connect())) for _ in range(256)]
        for _ in range(2):
            for number, connection in enumerate(connections):
                body = json.dumps([ROW | {"number": number}])
                connection.request("POST", "/predict?keep=number", body, {"Content-Type": JSON})
            answers = [read(connection.getresponse()).json for connection in connections]
            assert [row["number"] for [row] in answers] == list(range(256))
