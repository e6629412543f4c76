"""A trained model."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native, _options, _times
from ._binning import Binning
from ._dataset import Dataset
from ._errors import DataError, ParameterError
from ._explanation import Explanation
from ._images import flattened
from ._notes import warn
from ._options import Read
from ._rows import as_table, single_row
from ._tables import Source, column_name

Floats = NDArray[np.float64]
# About how many staged predictions are made at once.
_STAGED_NUMBERS = 1 << 23


def load(path: str | os.PathLike[str], *, trust: bool = False) -> Model:
    """Reads a model file. No code in it is run, unless you `trust` one that holds an estimator."""
    return Model(_native.Model.load(path, trust is True))


def _from_bytes(content: bytes) -> Model:
    """Pickles name this function, so it must stay here."""
    return Model(_native.Model.from_bytes(content))


def _narrowed(numbers: Floats) -> Floats:
    return numbers[:, 0] if numbers.shape[1] == 1 else numbers


class Model:
    """The whole path from raw columns to predictions, from `tabmill.fit` or `tabmill.load`.

    Methods take any table that `tabmill.fit` takes, or one row, and may be called from many
    threads at once. Columns are matched by name, or for an array by position. A level that training
    did not have counts as missing and gives a `TabmillWarning`, as does a number far outside its
    range in training; with `strict` both are errors. `read` is as for `tabmill.fit`.
    """

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        self._facts = json.loads(native.describe())
        self._features = native.names(True)
        offsets = {use: _options.names(self._facts[use]) for use in ("baseline", "exposure")}
        self._offsets = {use: names for use, names in offsets.items() if names}
        self._is_wanted = _options.resembles([*self._features, *offsets["exposure"]])
        classes, self._outputs = self._facts["classes"], len(self._facts["outputs"])
        self._responses = len(classes) or self._outputs
        self._output_axis = (self._outputs,) if self._outputs > 1 else ()
        has_words = any(isinstance(label, str) for label in classes)
        self._classes = np.array(classes, dtype=object if has_words else None)

    def predict(
        self,
        X: Any,
        *,
        threshold: float | None = None,
        rounds: int | None = None,
        strict: bool = False,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> NDArray[Any]:
        """For each row the class or the value; with several outputs, one for each.

        The class is the most probable, unless the model has costs or a `threshold`, or is given
        one. In ranking and survival it is a score: higher is more relevant, or sooner. With
        `rounds`, only a booster's first are used.
        """
        if threshold is not None:
            if self.task != "binary":
                raise ParameterError(
                    f"a threshold is for two classes, and this is a {self.task} model. Leave it out"
                )
            threshold = _options.share("threshold", threshold)
        return self._decided(self._numbers(X, False, rounds, strict, read, n_jobs), threshold)

    def predict_proba(
        self,
        X: Any,
        *,
        rounds: int | None = None,
        strict: bool = False,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> Floats:
        """For each row the probability of each of `classes`, or of each label."""
        self._require_probabilities()
        return self._numbers(X, False, rounds, strict, read, n_jobs)

    def predict_expected(
        self, X: Any, *, strict: bool = False, read: Read = None, n_jobs: int | None = None
    ) -> Floats:
        """For classes that are numbers, such as a rating or a count, each row's expected value."""
        try:
            values = self._classes.astype(np.float64)
        except ValueError:
            values = np.empty(0)
        if not len(values):
            raise ParameterError("the model has no classes that are numbers. Use predict")
        return self._numbers(X, False, None, strict, read, n_jobs) @ values

    def predict_raw(
        self,
        X: Any,
        *,
        rounds: int | None = None,
        strict: bool = False,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> Floats:
        """Scores on the link scale: one a row, or one for each of several `outputs`."""
        return _narrowed(self._numbers(X, True, rounds, strict, read, n_jobs))

    def predict_survival(
        self,
        X: Any,
        times: Any,
        *,
        strict: bool = False,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> Floats:
        """For each row the probability that it has no event up to each of `times`.

        They are numbers in the target's unit, or timedeltas if the durations were.
        """
        listed = _times.as_numbers(times, self._facts["longest_duration"])
        chances, notes = self._native.survival(
            self._table(X), listed, _options.scoring(strict, n_jobs, read)
        )
        warn(notes, stacklevel=3)
        return chances.reshape(-1, len(listed))

    def predict_interval(
        self,
        X: Any,
        level: float = 0.9,
        *,
        strict: bool = False,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> Floats:
        """For each row, the ends between which a new observation lies with the chance `level`.

        With several targets there is a pair for each. They come from the errors on held-out rows,
        or from the posterior of a Gaussian process.
        """
        level, scoring = _options.share("level", level), _options.scoring(strict, n_jobs, read)
        ends, notes = self._native.intervals(self._table(X), level, scoring)
        warn(notes, stacklevel=3)
        return ends.reshape(-1, *(() if isinstance(self.target, str) else self._output_axis), 2)

    def predict_set(
        self,
        X: Any,
        level: float = 0.9,
        *,
        strict: bool = False,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> NDArray[np.bool_]:
        """For each row and each of `classes`, whether it is in the row's set.

        A set holds the true class with at least about the chance `level`, and is never empty.
        """
        level, scoring = _options.share("level", level), _options.scoring(strict, n_jobs, read)
        sets, notes = self._native.label_sets(self._table(X), level, scoring)
        warn(notes, stacklevel=3)
        return sets.reshape(-1, self._responses)

    def predict_points(
        self, X: Any, *, strict: bool = False, read: Read = None, n_jobs: int | None = None
    ) -> NDArray[np.int64]:
        """Each row's points on a scorecard."""
        points, notes = self._native.points(self._table(X), _options.scoring(strict, n_jobs, read))
        warn(notes, stacklevel=3)
        return points

    def reasons(
        self,
        X: Any,
        count: int = 3,
        *,
        strict: bool = False,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> list[dict[str, float]]:
        """For each row, the columns that move its raw score the most, each with what it adds."""
        count, scoring = _options.count("count", count, 1), _options.scoring(strict, n_jobs, read)
        found, notes = self._native.reasons(self._table(X), count, scoring)
        warn(notes, stacklevel=3)
        return [dict(own) for own in json.loads(found)]

    def predict_latent(
        self,
        X: Any,
        *,
        joint: bool = False,
        strict: bool = False,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> tuple[Floats, Floats]:
        """The mean and variance at each row of a Gaussian process's function, without the noise.

        With `joint` the second is the covariance of each pair of rows. Outputs are a last axis.
        """
        scoring = _options.scoring(strict, n_jobs, read)
        means, spread, notes = self._native.latent(self._table(X), bool(joint), None, scoring)
        warn(notes, stacklevel=3)
        means = means.reshape(-1, *self._output_axis)
        return means, spread.reshape((len(means), *means.shape) if joint else means.shape)

    def sample(
        self,
        X: Any,
        count: int = 1,
        *,
        random_state: Any = 0,
        strict: bool = False,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> Floats:
        """For each row, the values of `count` functions drawn from a Gaussian process."""
        draws = (_options.count("count", count, 1), _options.seed(random_state))
        scoring = _options.scoring(strict, n_jobs, read)
        _, values, notes = self._native.latent(self._table(X), True, draws, scoring)
        warn(notes, stacklevel=3)
        return values.reshape(-1, *self._output_axis, draws[0])

    def predict_leaves(
        self, X: Any, *, strict: bool = False, read: Read = None, n_jobs: int | None = None
    ) -> NDArray[np.uint32]:
        """For each row and tree the `node` that it ends in, as `Explanation.terms` numbers them."""
        nodes, trees, notes = self._native.leaves(
            self._table(X), _options.scoring(strict, n_jobs, read)
        )
        warn(notes, stacklevel=3)
        return nodes.reshape(-1, max(trees, 1))

    def predict_votes(
        self, X: Any, *, strict: bool = False, read: Read = None, n_jobs: int | None = None
    ) -> NDArray[np.int32]:
        """For each row, a Tsetlin machine's weighted votes for each class, or for each output."""
        votes, notes = self._native.votes(self._table(X), _options.scoring(strict, n_jobs, read))
        warn(notes, stacklevel=3)
        return votes.reshape(-1, self._responses)

    def rules(
        self, X: Any, *, strict: bool = False, read: Read = None, n_jobs: int | None = None
    ) -> list[list[dict[str, Any]]]:
        """For each row, the rules of a Tsetlin machine that vote on it.

        Each is one of `Explanation.terms`, with its `votes` and `score` for that row.
        """
        scoring = _options.scoring(strict, n_jobs, read)
        rows, notes = self._native.fired_rules(self._table(X), scoring)
        warn(notes, stacklevel=3)
        terms = json.loads(self._native.terms())

        def counted(term: dict[str, Any], times: int) -> dict[str, Any]:
            return term | {"votes": times * term["weight"], "score": times * term["score"]}

        return [[counted(terms[number], times) for number, times in row] for row in rows]

    def staged_predict(self, X: Any, *, n_jobs: int | None = None) -> Iterator[NDArray[Any]]:
        """What `predict` would give after each round of a booster."""
        return map(self._decided, self._stages(X, n_jobs))

    def staged_predict_proba(self, X: Any, *, n_jobs: int | None = None) -> Iterator[Floats]:
        """What `predict_proba` would give after each round of a booster."""
        self._require_probabilities()
        return self._stages(X, n_jobs)

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        weight: Any = None,
        metric: str | Sequence[str] | None = None,
        strict: bool = False,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> dict[str, float | None]:
        """Metrics by name, None where one is undefined. Without `y`, `X` must hold the target."""
        (source, given), metrics = self._with_answers(X, y, weight), _options.names(metric)
        text = self._native.evaluate(source, metrics, given, _options.scoring(strict, n_jobs, read))
        evaluation = json.loads(text)
        warn(evaluation["notes"], stacklevel=3)
        return dict(evaluation["scores"])

    def check(
        self, X: Any, *, read: Read = None, n_jobs: int | None = None
    ) -> dict[str, dict[str, Any]]:
        """For each feature, the least stable first, how far `X` is from the training rows.

        Each has `drifted`, its `stability_index`, and the shares of rows that are `missing` (and
        were `missing_in_training`), `unseen` and `out_of_range`.
        """
        found = json.loads(
            self._native.drift(self._table(X, weighted=True), _options.scoring(False, n_jobs, read))
        )
        warn([note for note in found["notes"] if note["code"] != "drift"], stacklevel=3)
        return {own.pop("column"): own for own in found["columns"]}

    def report(
        self,
        path: str | os.PathLike[str] | None = None,
        X: Any = None,
        y: Any = None,
        *,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> str:
        """One page of HTML about the model, which is also written to `path` if that is given.

        The effects are over the rows of `X` if it is given, which is scored if it has the target.
        """
        table = None if X is None else self._with_answers(X, y, None)[0]
        return self._native.report(table, path, _options.scoring(False, n_jobs, read))

    def explain(
        self, X: Any = None, *, strict: bool = False, read: Read = None, n_jobs: int | None = None
    ) -> Explanation:
        """Which columns matter and the model's terms; with `X`, what each adds to each row."""
        why = Explanation(self._native)
        if X is not None:
            scoring = _options.scoring(strict, n_jobs, read)
            base, values, why.exact, notes = self._native.explain(self._table(X), scoring)
            warn(notes, stacklevel=3)
            why.base = base.reshape(-1, *self._output_axis)
            why.values = values.reshape(-1, len(self._features), *self._output_axis)
        return why

    def permutation_importance(
        self,
        X: Any,
        y: Any = None,
        *,
        weight: Any = None,
        metric: str | None = None,
        repeats: int = 5,
        strict: bool = False,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> list[dict[str, Any]]:
        """For each `column`, how much worse the metric gets when it is shuffled, the most first.

        That is its `importance`, and `deviation` is over the repeats. `X` is as for `evaluate`.
        """
        source, given = self._with_answers(X, y, weight)
        how = (None if metric is None else str(metric), _options.count("repeats", repeats, 1))
        found = json.loads(
            self._native.permutation_importance(
                source, how, given, _options.scoring(strict, n_jobs, read)
            )
        )
        warn(found["notes"], stacklevel=3)
        return list(found["columns"])

    def partial_dependence(
        self,
        X: Any,
        column: str | int,
        *,
        points: int = 20,
        strict: bool = False,
        read: Read = None,
        n_jobs: int | None = None,
    ) -> tuple[NDArray[Any], Floats]:
        """Some values of `column`, and for each the mean prediction over `X` if all rows had it.

        For classes that is the probability of each.
        """
        name, points = column_name(column), _options.count("points", points, 2)
        found = json.loads(
            self._native.partial_dependence(
                self._table(X, weighted=True), name, points, _options.scoring(strict, n_jobs, read)
            )
        )
        warn(found["notes"], stacklevel=3)
        return np.array(found["values"]), _narrowed(
            np.reshape(found["responses"], (len(found["values"]), -1))
        )

    def dump(self) -> str:
        """The trees as indented text."""
        return self._native.dump()

    def save(self, path: str | os.PathLike[str], *, prediction_only: bool = False) -> None:
        """Writes the model file. An existing file is replaced only once the new one is complete.

        With `prediction_only` a Tsetlin machine leaves out its states, and cannot be trained on.
        """
        (self._native.for_prediction() if prediction_only else self._native).save(path)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as ONNX, with an input for each column.

        A part that ONNX cannot hold is refused by name. `fit(exportable=True)` avoids all such.
        """
        self._native.export(path)

    def to(self, device: str) -> Model:
        """Predicts tables on `device` from now on, and returns this model.

        A model that was just trained, loaded or unpickled is on the CPU, and one row is always
        predicted there. A Gaussian process agrees between devices to 0.1%, and others exactly.
        """
        self._native = self._native.to(str(device))
        return self

    def _require_probabilities(self) -> None:
        if not len(self._classes) and self.task != "multilabel":
            raise ParameterError(f"a {self.task} model has no probabilities. Use predict")

    def _positions(self, probabilities: Floats, threshold: float | None = None) -> NDArray[np.intp]:
        """Among the classes, of the one that each row is given."""
        decision = self._facts["decision"]
        if (threshold := threshold or decision["threshold"]) is None:
            costed = probabilities * decision["costs"] if decision["costs"] else probabilities
            return np.asarray(costed.argmax(axis=1))
        positive = 1 if decision["positive"] is None else decision["positive"]
        return np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)

    def _decided(self, responses: Floats, threshold: float | None = None) -> NDArray[Any]:
        if len(self._classes):
            return np.asarray(self._classes[self._positions(responses, threshold)])
        return (
            (responses > 0.5).astype(np.int64)
            if self.task == "multilabel"
            else _narrowed(responses)
        )

    def _numbers(
        self, X: Any, raw: bool, rounds: int | None, strict: bool, read: Read, n_jobs: int | None
    ) -> Floats:
        X = as_table(flattened(X, self._facts["input_shape"]), self._features)
        is_plain = not (raw or read or self._offsets) and rounds is None
        if is_plain and (row := single_row(X, self._features)) is not None:
            responses = self._native.predict_row(row)
            if responses is not None:
                return responses[None, :]
        source = self._source(Dataset(X), {}, stacklevel=5)
        rounds = None if rounds is None else _options.count("rounds", rounds, 0)
        numbers, notes = self._native.predict(
            source, raw, rounds, _options.scoring(strict, n_jobs, read)
        )
        warn(notes, stacklevel=4)
        return numbers.reshape(-1, self._outputs if raw else self._responses)

    def _stages(self, X: Any, n_jobs: int | None) -> Iterator[Floats]:
        source, scoring = self._table(X), _options.scoring(False, n_jobs, None)
        waiting, at_once = list(range(1, (self.rounds or 1) + 1)), 1
        while waiting:
            rounds, waiting = waiting[:at_once], waiting[at_once:]
            numbers, notes = self._native.staged(source, rounds, scoring)
            warn(notes if rounds == [1] else [], stacklevel=3)
            at_once = max(1, _STAGED_NUMBERS * len(rounds) // max(len(numbers), 1))
            yield from numbers.reshape(-1, len(rounds), self._responses).swapaxes(0, 1)

    def _table(self, X: Any, weighted: bool = False) -> Source:
        X = as_table(flattened(X, self._facts["input_shape"]), self._features)
        weight = self._facts["weight"] if weighted else None
        return self._source(Dataset(X), {"weight": [weight]} if weight else {}, stacklevel=5)

    def _with_answers(self, X: Any, y: Any, weight: Any) -> tuple[Source, str | None]:
        """The table, and the name of its weights if it was given some."""
        X = flattened(X, self._facts["input_shape"])
        dataset, uses = Dataset(X, y, weight=weight), {"y": _options.names(self.target)}
        [given] = dataset._uses.get("weight", [None])
        for use in ("weight", "query", "event"):
            if (name := (given if use == "weight" else None) or self._facts[use]) is not None:
                uses[use] = [name]
        return self._source(dataset, uses, stacklevel=5), given

    def _source(self, dataset: Dataset, uses: dict[str, list[str]], stacklevel: int) -> Source:
        warn(dataset._notes(), stacklevel)
        for use in ("baseline", "exposure"):
            if use in dataset._uses and use not in self._offsets:
                raise DataError(f"the table has its {use}, but the model had none. Leave it out")
            if (
                use in self._offsets
                and use not in dataset._uses
                and isinstance(dataset._X, np.ndarray)
            ):
                raise DataError(f"the model needs the {use}. Give Dataset(X, {use}=...)")
        return dataset._source(self._is_wanted, uses | self._offsets)

    @property
    def task(self) -> str:
        """One of "binary", "multiclass", "multilabel", "regression", "ranking" and "survival"."""
        return str(self._facts["task"])

    @property
    def target(self) -> str | list[str]:
        """The name of the column that the model predicts, or the names of several."""
        target = self._facts["target"]
        return target if isinstance(target, str) else list(target)

    @property
    def outputs(self) -> list[str]:
        """What tells its raw scores apart: their classes, quantiles or targets."""
        return list(self._facts["outputs"])

    @property
    def rounds(self) -> int | None:
        """The rounds that its trees were grown in."""
        return None if self._facts["rounds"] is None else int(self._facts["rounds"])

    @property
    def history(self) -> dict[str, list[float | None]]:
        """The score after each round, for "held_out", "valid_0" and so on, or for each member."""
        return copy.deepcopy(dict(self._facts["history"]))

    @property
    def classes(self) -> NDArray[Any] | None:
        """The classes in sorted order; None unless the task is binary or multiclass."""
        return self._classes.copy() if len(self._classes) else None

    @property
    def threshold(self) -> float | None:
        """Of two classes, the probability from which `predict` gives the `positive` one."""
        return None if self._facts["threshold"] is None else float(self._facts["threshold"])

    @property
    def positive(self) -> Any:
        """Of two classes, the one that raw scores, explanations, the threshold and F1 are about."""
        return self._facts["positive"]

    @property
    def signal(self) -> dict[str, Any] | None:
        """The `skill` over a constant on held-out rows, from `lower` to `upper` at 95%."""
        return None if self._facts["signal"] is None else dict(self._facts["signal"])

    @property
    def oof(self) -> Floats | None:
        """For each training row, the probabilities or value from models that had not learned it.

        A row that was never held out has NaN. It is None if none was, and once the model is loaded.
        """
        flat = self._native.out_of_fold()
        return None if flat is None else _narrowed(flat.reshape(-1, self._responses))

    @property
    def fingerprint(self) -> str:
        """A hash of what was learned. Timings, threads, devices and containers do not enter it."""
        return str(self._facts["fingerprint"])

    @property
    def device(self) -> str:
        """Where it predicts tables: "cpu", "auto", or a GPU such as "cuda:0"."""
        return self._native.device()

    @property
    def binning(self) -> Binning | None:
        """The rule by which it bins its features, if it is a model that does."""
        native = self._native.binning()
        return None if native is None else Binning(native)

    @property
    def schema(self) -> dict[str, Any]:
        """Under "columns", the name, role, levels and summary of each."""
        return dict(json.loads(self._native.schema()))

    @property
    def leaderboard(self) -> list[dict[str, Any]]:
        """The model, and after a search each learner: its score, weight, times and params."""
        return copy.deepcopy(list(self._facts["leaderboard"]))

    @property
    def notes(self) -> list[dict[str, Any]]:
        """What training found worth telling. Each note has a stable `code`."""
        return copy.deepcopy(list(self._facts["notes"]))

    @property
    def plan(self) -> list[dict[str, Any]]:
        """Where each learner ran, and why."""
        return copy.deepcopy(list(self._facts["plan"]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (self._native.to_bytes(),)

    def _repr_html_(self) -> str:
        return self._native.summary_html()

    def __repr__(self) -> str:
        scored = [entry for entry in self._facts["leaderboard"] if entry["score"] is not None]
        score = "".join(f", held-out {e['metric']} {e['score']:.5g}" for e in scored[:1])
        notes = "".join(f"\n  note: {note['message']}" for note in self._facts["notes"])
        return f"<tabmill.Model: {self.task} of {self.target!r}{score}{notes}>"
