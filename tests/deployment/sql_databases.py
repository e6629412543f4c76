"""The three databases behind one interface, and the comparison of a query with `predict`."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest
from conftest import Shell
from numpy.testing import assert_allclose

DIALECTS = ["duckdb", "postgres", "sqlite"]
DATABASE_ERRORS = (duckdb.Error, psycopg.Error, sqlite3.Error)
TYPES = {"b": "BOOLEAN", "i": "BIGINT", "f": "DOUBLE PRECISION", "M": "TIMESTAMP"}
KEY = "row_key"


def quote(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def run(self, sql):
        return self.connection.execute(sql)

    def query(self, sql):
        cursor = self.run(sql)
        names = [column[0] for column in cursor.description]
        return pd.DataFrame(cursor.fetchall(), columns=names)

    def load(self, frame, types=None, table="scored"):
        """Replaces `table` with the rows of `frame`, whose columns are cast to `types`."""
        frame = frame.assign(**{KEY: range(len(frame))})
        types = {name: TYPES.get(frame[name].dtype.kind, "TEXT") for name in frame} | (types or {})
        self.run(f"DROP TABLE IF EXISTS {table}")
        self.run(f"CREATE TABLE {table} ({', '.join(f'{quote(n)} {types[n]}' for n in frame)})")
        times = [name for name in frame if frame[name].dtype.kind == "M"]
        frame = frame.assign(**{name: frame[name].map(str, na_action="ignore") for name in times})
        cells = frame.astype(object).where(frame.notna(), None)
        rows = cells.to_numpy().tolist()
        if self.dialect == "postgres":
            with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        elif self.dialect == "sqlite":
            marks = ", ".join("?" * len(types))
            self.connection.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
        else:
            cells = cells.set_axis([f"c{index}" for index in range(len(types))], axis=1)
            self.connection.register("cells", cells)
            self.run(f"INSERT INTO {table} SELECT * FROM cells")


@contextlib.contextmanager
def postgres_server():
    """A server of its own, which listens only on a socket in a temporary folder."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = shutil.which("initdb") or (debian and debian[-1])
    if not initdb:
        assert not os.environ.get("TABMILL_TEST_NO_SKIPS"), "there is no PostgreSQL"
        pytest.skip("needs PostgreSQL")
    # It refuses to run as root. The path of a socket must be short, so this is not in tmp_path.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        settings = f"-k {folder} -c listen_addresses= -c fsync=off"
        call("pg_ctl", "-o", settings, "-l", "log", "--wait", "start")
        try:
            yield folder
        finally:
            call("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(scope="module")
def postgres_folder():
    with postgres_server() as folder:
        yield folder


def connect(dialect, folder=None):
    if dialect == "postgres":
        connection = psycopg.connect(host=folder, user="test", dbname="postgres", autocommit=True)
    elif dialect == "duckdb":
        connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    else:
        connection = sqlite3.connect(":memory:")
    return Database(dialect, connection)


@pytest.fixture(params=DIALECTS)
def database(request):
    is_postgres = request.param == "postgres"
    database = connect(request.param, is_postgres and request.getfixturevalue("postgres_folder"))
    yield database
    database.connection.close()


class Case:
    """A saved model, which is exported and compared with `predict` by the command."""

    def __init__(self, model, folder):
        self.model, self.cli, self.predictions = model, Shell(folder), {}
        model.save(folder / "model.tabmill")

    def export(self, dialect, *flags, table="scored", status=0):
        flags = ["--dialect", dialect, "--table", table, *flags]
        done = self.cli("export", "model.tabmill", "-o", "-", *flags, status=status)
        return done.stderr if status else done.stdout

    def predict(self, frame, *flags):
        rows = frame.to_parquet()
        if (rows, flags) not in self.predictions:
            (self.cli.folder / "rows.parquet").write_bytes(rows)
            self.cli("predict", "model.tabmill", "rows.parquet", "-o", "out.parquet", *flags)
            self.predictions[rows, flags] = pd.read_parquet(self.cli.folder / "out.parquet")
        return self.predictions[rows, flags]

    def query(self, database, *flags):
        found = database.query(self.export(database.dialect, "--keep", KEY, *flags))
        return found.sort_values(KEY).drop(columns=KEY)

    def check(self, database, frame, *flags, types=None, stored=None):
        """`stored` is what the database holds, if that is not `frame` itself."""
        database.load(frame if stored is None else stored, types)
        assert_same(self.query(database, *flags), self.predict(frame, *flags))


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        if expected[name].dtype.kind == "f":
            assert np.isfinite(expected[name]).all()
            assert_allclose(found[name], expected[name], rtol=1e-9, atol=1e-12, err_msg=name)
        else:
            assert found[name].tolist() == expected[name].tolist(), name
