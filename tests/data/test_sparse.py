"""A sparse matrix gives the model of its dense twin, at the cost of its stored entries."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from conftest import quick_fit, run
from sklearn.datasets import dump_svmlight_file

import tabmill


def counts(rows=3000, seed=0):
    """Columns from full to nearly empty, with values on both sides of zero."""
    random = np.random.default_rng(seed)
    is_stored = random.random((rows, 40)) < np.geomspace(1, 0.005, 40)
    X = np.where(is_stored, random.integers(-4, 9, (rows, 40)) / 2, 0)
    return X, X @ np.cos(np.arange(40)) + random.normal(size=rows)


def with_stored_zeros(X):
    matrix = scipy.sparse.csr_array(
        np.where((X == 0) & (np.arange(len(X)) % 9 == 0)[:, None], 99, X)
    )
    matrix.data[matrix.data == 99] = 0
    return matrix


def with_repeats(X):
    half = scipy.sparse.coo_array(X / 2)
    return scipy.sparse.coo_array((np.tile(half.data, 2), np.tile(half.coords, 2)), X.shape)


def with_wide_indices(X):
    matrix = scipy.sparse.csc_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    return matrix


FORMS = {
    "csr": scipy.sparse.csr_matrix,
    "csc": scipy.sparse.csc_array,
    "coo": scipy.sparse.coo_matrix,
    "dok": scipy.sparse.dok_array,
    "float32": lambda X: scipy.sparse.csr_array(X, dtype="f4"),
    "stored zeros": with_stored_zeros,
    "repeated entries": with_repeats,
    "64-bit indices": with_wide_indices,
    "pandas": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
}


@pytest.mark.parametrize("convert", FORMS.values(), ids=FORMS)
def test_a_zero_is_a_zero_and_only_nan_is_missing(convert):
    X, y = counts()
    X[::97, 25], y[::97] = np.nan, 9
    dense, matrix = quick_fit(X, y), convert(X)
    sparse = quick_fit(matrix, y)
    assert (sparse.fingerprint, sparse.schema) == (dense.fingerprint, dense.schema)
    assert (dense.predict(matrix) == dense.predict(X)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "params",
    [
        {"boost.early_stopping": True},
        {"boost.subsample": 0.6, "boost.max_features": 0.5},
        {"boost.growth": "depthwise", "boost.max_bins": 4},
    ],
    ids=str,
)
def test_every_option_gives_the_dense_model_at_any_thread_count(params):
    X, y = counts(70_000)
    options = {"params": params | {"boost.n_estimators": 4}, "weight": np.arange(len(y)) % 4}
    y = np.digitize(y, [-2, 2])
    found = {quick_fit(FORMS["csr"](X), y, n_jobs=n, **options).fingerprint for n in (1, 3)}
    assert found == {quick_fit(X, y, **options).fingerprint}


@pytest.mark.slow
def test_a_sparse_validation_table_and_a_sparse_row_serve():
    (X, y), (X_valid, y_valid) = counts(), counts(500, seed=1)
    matrix = scipy.sparse.csr_matrix(X_valid)
    dense, sparse = (
        tabmill.fit(X, y, valid=(form, y_valid), models="boost") for form in (X_valid, matrix)
    )
    assert sparse.leaderboard[0]["score"] == dense.leaderboard[0]["score"]
    assert sparse.predict(matrix[3]) == dense.predict(X_valid)[3]


@pytest.mark.parametrize("first", [0, 1])
def test_a_libsvm_file_is_a_sparse_matrix(first, tmp_path):
    X, y = counts()
    path, y = str(tmp_path / "t.svm"), np.sign(y).astype(int)
    dump_svmlight_file(X, y, path, zero_based=first == 0, comment="made for a test")
    model = quick_fit(path)
    assert model.fingerprint == quick_fit(X, y).fingerprint
    # A file need not mention the columns in which it has only zeros.
    X[:, 30:] = 0
    dump_svmlight_file(X, y, path, zero_based=first == 0)
    assert (model.predict_proba(path) == model.predict_proba(X)).all()


def test_an_index_outside_the_matrix_is_refused():
    matrix = scipy.sparse.csr_array(np.eye(4))
    matrix.indices[-1] = 4
    with pytest.raises(tabmill.DataError, match="sparse"):
        quick_fit(matrix, [0, 1, 0, 1])


@pytest.mark.slow
def test_memory_follows_the_stored_entries():
    script = """
        import scipy.sparse
        wide = scipy.sparse.random_array((100_000, 20_000), density=2e-4, format="csr", rng=0)
        # The pages of the extension's code are not the table's.
        before = status("VmRSS") - status("RssFile")
        fit(X=wide, y=wide[:, :5000].sum(axis=1) > 0.5).predict(wide)
        print((status("VmHWM") - status("RssFile") - before) * 1024 / np.prod(wide.shape))
    """
    assert float(run(script)[0]) < 0.044
