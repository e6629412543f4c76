"""TabICL as a teacher, whose student holds no training rows."""

import subprocess
import sys

import checkpoints
import numpy as np
import pytest
from conftest import codes, customers

import tabmill

pytestmark = pytest.mark.slow


@pytest.fixture
def weights(tmp_path, monkeypatch):
    """Installs tiny random weights under the names of the real ones."""
    import tabicl

    checkpoints.write(tmp_path / tabicl.TabICLClassifier().checkpoint_version)
    checkpoints.write(tmp_path / tabicl.TabICLRegressor().checkpoint_version, has_classes=False)
    monkeypatch.setenv("TABMILL_WEIGHTS", str(tmp_path))


@pytest.fixture
def able_teacher(weights, monkeypatch):
    """Random weights teach nothing, so the network's predictions come from a linear model."""
    import tabicl
    from sklearn.linear_model import LogisticRegression

    def fit(self, X, y):
        self.linear = LogisticRegression(C=100, max_iter=1000).fit(X, y)
        self.classes_ = self.linear.classes_
        return self

    monkeypatch.setattr(tabicl.TabICLClassifier, "fit", fit)
    monkeypatch.setattr(
        tabicl.TabICLClassifier, "predict_proba", lambda self, X: self.linear.predict_proba(X)
    )


def test_the_student_learns_from_the_teacher_and_needs_neither_it_nor_the_rows(
    able_teacher, tmp_path
):
    random = np.random.default_rng(0)
    X = random.normal(size=(700, 4))
    y = (X[:, :3] + random.gumbel(size=(700, 3))).argmax(axis=1)
    options = {"cv": 2, "independent_rows": True}
    student = tabmill.fit(X[:200], y[:200], models="distilled_tabicl", **options)
    teacher = tabmill.fit(X[:200], y[:200], models="tabicl", **options)
    assert np.abs(student.predict_proba(X[200:]) - teacher.predict_proba(X[200:])).mean() < 0.03
    assert "stores_training_rows" in codes(teacher)
    assert "stores_training_rows" not in codes(student)

    def stored_values(model):
        model.save(tmp_path / "model.tabmill")
        content = (tmp_path / "model.tabmill").read_bytes()
        return np.mean([value.tobytes() in content for value in X[:200].ravel()])

    assert stored_values(teacher) == 1
    # The summaries of the columns hold their quantiles.
    assert stored_values(student) < 0.15
    script = """import sys, tabmill
sys.modules.update(tabicl=None, torch=None)
print(tabmill.load("model.tabmill").predict([[3, 0, 0, 0], [0, 0, 3, 0]]))"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == "[0 2]\n"


@pytest.mark.parametrize("target", ["y", "age"])
def test_the_real_package_teaches_on_levels_and_missing_values(weights, target):
    frame = customers(120)
    model = tabmill.fit(frame[:100], target, models="distilled_tabicl", cv=2)
    assert np.isfinite(model.predict_raw(frame[100:])).all()


def test_best_tries_it_only_once_its_weights_are_installed(request, tmp_path, monkeypatch):
    def families(effort):
        model = tabmill.fit(customers(40), "y", effort=effort, cv=2)
        assert not {"learner_failed", "stores_training_rows"} & set(codes(model))
        return {row["family"] for row in model.leaderboard}

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert "distilled_tabicl" not in families("best")
    request.getfixturevalue("weights")
    assert "distilled_tabicl" in families("best")
    assert "distilled_tabicl" not in families("balanced")
