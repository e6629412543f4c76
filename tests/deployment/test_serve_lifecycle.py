"""Replacing the model of a running server, and stopping it."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
from conftest import HANG_SECONDS, customers, quick_fit
from servers import JSON, ROW, answer_on, head, read, serving
from sklearn.linear_model import LogisticRegression

import tabmill

pytestmark = pytest.mark.slow
BODY = json.dumps([ROW]).encode()


@pytest.fixture
def path(tmp_path, model):
    model.save(tmp_path / "churn.tabmill")
    return tmp_path / "churn.tabmill"


@pytest.fixture(scope="module")
def pickled(tmp_path_factory):
    path = tmp_path_factory.mktemp("pickled") / "pickled.tabmill"
    tabmill.fit(customers(), "y", models=[LogisticRegression(max_iter=1000)], cv=2).save(path)
    return path


@contextmanager
def traffic(server):
    """Sends rows on several connections, and yields the set of statuses and answers so far."""
    answers, stop = set(), threading.Event()

    def send():
        with closing(server.connect()) as connection:
            while not stop.is_set():
                connection.request("POST", "/predict", BODY, {"Content-Type": JSON})
                answer = read(connection.getresponse())
                answers.add((answer.status, answer.headers["Tabmill-Fingerprint"], answer.body))

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(send) for _ in range(3)]
        try:
            server.wait_until(lambda: answers)
            yield answers
        finally:
            stop.set()
        for client in clients:
            client.result()


def reloads(server, result):
    return server.metrics()["reloads_total", result]


def test_a_replaced_model_is_loaded_and_a_damaged_one_is_not(path, model, tmp_path):
    other = quick_fit(customers(seed=1))
    other.save(tmp_path / "other.tabmill")
    first, second = path.read_bytes(), (tmp_path / "other.tabmill").read_bytes()
    flipped = second[:-9] + bytes([second[-9] ^ 1]) + second[-8:]
    steps = [
        (lambda: path.write_bytes(flipped), "failed", model),
        (lambda: path.write_bytes(second[: len(second) // 2]), "failed", model),
        (lambda: path.write_bytes(second), "loaded", other),
        (path.unlink, "failed", other),
        (lambda: path.write_bytes(first), "loaded", model),
        (lambda: os.replace(tmp_path / "other.tabmill", path), "loaded", other),
    ]
    with serving(path) as server, traffic(server) as answers:
        for change, result, expected in steps:
            before = reloads(server, result)
            change()
            server.wait_until(lambda: reloads(server, result) > before)  # noqa: B023
            assert server.post([ROW]).headers["Tabmill-Fingerprint"] == expected.fingerprint
        assert "kept the previous model" in server.log()
    found = {(status, name, json.loads(body)[0]["p_yes"]) for status, name, body in answers}
    assert found == {(200, m.fingerprint, m.predict_proba(ROW)[0, 1]) for m in (model, other)}


def test_a_model_with_other_columns_changes_the_description(path, frame, tmp_path):
    quick_fit(frame.rename(columns={"age": "years"})).save(tmp_path / "other.tabmill")
    link = tmp_path / "current.tabmill"
    link.symlink_to(path)
    with serving(link) as server:
        (tmp_path / "new").symlink_to(tmp_path / "other.tabmill")
        os.replace(tmp_path / "new", link)
        server.wait_until(lambda: 'now also need "years"' in server.log())
        assert server.post([ROW]).is_error(400, '"years"')
        row = server.get("/openapi.json").json["components"]["schemas"]["Row"]
        assert row["required"] == ["years", "spend", "plan"]
        assert ("unseen_values_total", "age") not in server.metrics()


def test_a_pickle_is_refused_without_trust_at_the_start_and_later(cli, path, pickled, model):
    assert "--trust" in cli("serve", pickled, "--port", 0, status=2, timeout=HANG_SECONDS).stderr
    with serving(path) as server:
        path.write_bytes(pickled.read_bytes())
        server.wait_until(lambda: "--trust" in server.log())
        assert server.get("/health").json["fingerprint"] == model.fingerprint


def test_a_trusted_pickle_predicts_on_several_threads(path, pickled):
    expected = tabmill.load(pickled, trust=True)
    with serving(path, "--trust", "--threads", 3) as server:
        path.write_bytes(pickled.read_bytes())
        server.wait_until(server.log)
        assert server.log().startswith("loaded")
        with ThreadPoolExecutor(6) as pool:
            rows = [ROW | {"age": age} for age in range(20, 44)]
            found = [answer.json[0]["p_yes"] for answer in pool.map(server.post, rows)]
    wanted = [expected.predict_proba(row)[0, 1] for row in rows]
    assert np.allclose(found, wanted, rtol=0, atol=1e-9)


def begin_request(server):
    """A connection whose request the server has begun to read."""
    connection = server.socket(head(len(BODY), "Expect: 100-continue"))
    assert connection.recv(1000).startswith(b"HTTP/1.1 100")
    return connection


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_drains(path, stop):
    with serving(path) as server, server.socket() as idle, begin_request(server) as begun:
        server.process.send_signal(stop)
        assert idle.recv(1) == b""
        idle.close()
        assert "stopping" in server.log()
        begun.sendall(BODY)
        answer = answer_on(begun)
        assert (answer.json[0]["prediction"], answer.headers["Connection"]) == ("yes", "close")
        begun.close()
        assert server.process.wait(HANG_SECONDS) == 0


def test_a_second_signal_does_not_wait(path):
    with serving(path, "--timeout", 2 * HANG_SECONDS) as server, begin_request(server):
        server.process.terminate()
        server.wait_until(lambda: "stopping" in server.log())
        server.process.terminate()
        server.process.wait(HANG_SECONDS)
        assert "still open" in server.log()
