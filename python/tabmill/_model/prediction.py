"""The methods that predict with a model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _options
from .._data.images import flatten_images
from .._dataset import Dataset
from .._errors import ParameterError
from .._notes import warn
from .._types import Floats, ReadOptions
from .base import squeeze_outputs
from .device_arrays import DeviceArrayMixin
from .rows import as_table, single_row
from .times import as_durations

# The approximate number of staged predictions that are computed in one call.
_STAGED_BATCH_VALUES = 1 << 23


class PredictionMixin(DeviceArrayMixin):
    """The methods of `Model` that predict."""

    def predict(
        self,
        X: Any,
        *,
        threshold: float | None = None,
        rounds: int | None = None,
        strict: bool = False,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> NDArray[Any]:
        """For each row the class or the value; with several outputs, one for each.

        The class is the most probable, unless the model has costs or a `threshold`, or is given
        one. In ranking and survival it is a score: higher is more relevant, or sooner. With
        `rounds`, a booster uses only its first rounds.
        """
        if threshold is not None:
            if self.task != "binary":
                raise ParameterError(
                    f"a threshold is for two classes, and this is a {self.task} model. Leave it out"
                )
            threshold = _options.check_fraction("threshold", threshold)
        if (found := self._decide_on_device(X, threshold, rounds, strict)) is not None:
            return found
        responses = self._predict(X, False, rounds, strict, read, n_jobs)
        return self._beside(X, self._decide(responses, threshold))

    def predict_proba(
        self,
        X: Any,
        *,
        rounds: int | None = None,
        strict: bool = False,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> Floats:
        """For each row the probability of each of `classes`, or of each label."""
        self._require_probabilities()
        if (found := self._answer_on_device(X, "responses", rounds, strict)) is not None:
            return found
        return self._beside(X, self._predict(X, False, rounds, strict, read, n_jobs))

    def predict_expected(
        self, X: Any, *, strict: bool = False, read: ReadOptions = None, n_jobs: int | None = None
    ) -> Floats:
        """For classes that are numbers, such as a rating or a count, each row's expected value."""
        try:
            values = self._classes.astype(np.float64)
        except ValueError:
            values = np.empty(0)
        if not len(values):
            raise ParameterError("the model has no classes that are numbers. Use predict")
        return self._predict(X, False, None, strict, read, n_jobs) @ values

    def predict_raw(
        self,
        X: Any,
        *,
        rounds: int | None = None,
        strict: bool = False,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> Floats:
        """Scores on the link scale: one a row, or one for each of several `outputs`."""
        if (found := self._answer_on_device(X, "raw", rounds, strict)) is not None:
            return squeeze_outputs(found)
        scores = self._predict(X, True, rounds, strict, read, n_jobs)
        return self._beside(X, squeeze_outputs(scores))

    def predict_survival(
        self,
        X: Any,
        times: Any,
        *,
        strict: bool = False,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> Floats:
        """For each row the probability that it has no event up to each of `times`.

        They are numbers in the target's unit, or timedeltas if the durations were.
        """
        durations = as_durations(times, self._facts["longest_duration"])
        probabilities, notes = self._native.survival(
            self._as_source(X), durations, _options.predict_options(strict, n_jobs, read)
        )
        warn(notes, stacklevel=3)
        return probabilities.reshape(-1, len(durations))

    def predict_interval(
        self,
        X: Any,
        level: float = 0.9,
        *,
        strict: bool = False,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> Floats:
        """For each row, the bounds of a prediction interval with coverage `level`.

        With several targets there is a pair for each. They come from the errors on held-out rows,
        or from the posterior of a Gaussian process.
        """
        level = _options.check_fraction("level", level)
        options = _options.predict_options(strict, n_jobs, read)
        bounds, notes = self._native.intervals(self._as_source(X), level, options)
        warn(notes, stacklevel=3)
        return bounds.reshape(-1, *(() if isinstance(self.target, str) else self._output_axis), 2)

    def predict_set(
        self,
        X: Any,
        level: float = 0.9,
        *,
        strict: bool = False,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> NDArray[np.bool_]:
        """For each row and each of `classes`, whether it is in the row's set.

        A set holds the true class with probability about `level` or more, and is never empty.
        """
        level = _options.check_fraction("level", level)
        options = _options.predict_options(strict, n_jobs, read)
        sets, notes = self._native.label_sets(self._as_source(X), level, options)
        warn(notes, stacklevel=3)
        return sets.reshape(-1, self._responses)

    def predict_points(
        self, X: Any, *, strict: bool = False, read: ReadOptions = None, n_jobs: int | None = None
    ) -> NDArray[np.int64]:
        """Each row's points on a scorecard."""
        points, notes = self._native.points(
            self._as_source(X), _options.predict_options(strict, n_jobs, read)
        )
        warn(notes, stacklevel=3)
        return points

    def predict_latent(
        self,
        X: Any,
        *,
        joint: bool = False,
        strict: bool = False,
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> tuple[Floats, Floats]:
        """The mean and variance at each row of a Gaussian process's function, without the noise.

        With `joint` the second is the covariance of each pair of rows. Outputs are a last axis.
        """
        options = _options.predict_options(strict, n_jobs, read)
        means, spread, notes = self._native.latent(self._as_source(X), bool(joint), options)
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
        read: ReadOptions = None,
        n_jobs: int | None = None,
    ) -> Floats:
        """For each row, the values of `count` functions drawn from a Gaussian process."""
        count = _options.check_count("count", count, 1)
        seed = _options.seed(random_state)
        options = _options.predict_options(strict, n_jobs, read)
        draws, notes = self._native.sample(self._as_source(X), count, seed, options)
        warn(notes, stacklevel=3)
        return draws.reshape(-1, *self._output_axis, count)

    def predict_leaves(
        self, X: Any, *, strict: bool = False, read: ReadOptions = None, n_jobs: int | None = None
    ) -> NDArray[np.uint32]:
        """For each row and tree the `node` that it ends in, as `Explanation.terms` numbers them."""
        nodes, trees, notes = self._native.leaves(
            self._as_source(X), _options.predict_options(strict, n_jobs, read)
        )
        warn(notes, stacklevel=3)
        return nodes.reshape(-1, max(trees, 1))

    def predict_votes(
        self, X: Any, *, strict: bool = False, read: ReadOptions = None, n_jobs: int | None = None
    ) -> NDArray[np.int32]:
        """For each row, a Tsetlin machine's weighted votes for each class, or for each output."""
        votes, notes = self._native.votes(
            self._as_source(X), _options.predict_options(strict, n_jobs, read)
        )
        warn(notes, stacklevel=3)
        return votes.reshape(-1, self._responses)

    def staged_predict(self, X: Any, *, n_jobs: int | None = None) -> Iterator[NDArray[Any]]:
        """What `predict` would give after each round of a booster."""
        return map(self._decide, self._stages(X, n_jobs))

    def staged_predict_proba(self, X: Any, *, n_jobs: int | None = None) -> Iterator[Floats]:
        """What `predict_proba` would give after each round of a booster."""
        self._require_probabilities()
        return self._stages(X, n_jobs)

    def _require_probabilities(self) -> None:
        if not len(self._classes) and self.task != "multilabel":
            raise ParameterError(f"a {self.task} model has no probabilities. Use predict")

    def _class_indices(
        self, probabilities: Floats, threshold: float | None = None
    ) -> NDArray[np.intp]:
        """Applies the threshold or the costs, and gives the index of each row's class."""
        decision = self._facts["decision"]
        if (threshold := threshold or decision["threshold"]) is None:
            weighted = probabilities * decision["costs"] if decision["costs"] else probabilities
            return np.asarray(weighted.argmax(axis=1))
        positive = 1 if decision["positive"] is None else decision["positive"]
        return np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)

    def _decide(self, responses: Floats, threshold: float | None = None) -> NDArray[Any]:
        if len(self._classes):
            return np.asarray(self._classes[self._class_indices(responses, threshold)])
        return (
            (responses > 0.5).astype(np.int64)
            if self.task == "multilabel"
            else squeeze_outputs(responses)
        )

    def _predict(
        self,
        X: Any,
        raw: bool,
        rounds: int | None,
        strict: bool,
        read: ReadOptions,
        n_jobs: int | None,
    ) -> Floats:
        """Predicts responses or raw scores. A single row takes a path that builds no table."""
        X = as_table(flatten_images(X, self._facts["input_shape"]), self._features)
        is_plain = not (raw or read or self._offsets) and rounds is None
        if is_plain and (row := single_row(X, self._features)) is not None:
            responses = self._native.predict_row(row)
            if responses is not None:
                return responses[None, :]
        dataset = Dataset(X)
        if rounds is None and not strict and (bins := self._device_bins(dataset)) is not None:
            dataset._X = bins
        source = self._source(dataset, {}, stacklevel=5)
        rounds = None if rounds is None else _options.check_count("rounds", rounds, 0)
        numbers, notes = self._native.predict(
            source, raw, rounds, _options.predict_options(strict, n_jobs, read)
        )
        warn(notes, stacklevel=4)
        return numbers.reshape(-1, self._outputs if raw else self._responses)

    def _stages(self, X: Any, n_jobs: int | None) -> Iterator[Floats]:
        source = self._as_source(X)
        options = _options.predict_options(False, n_jobs, None)
        waiting = list(range(1, (self.rounds or 1) + 1))
        at_once = 1
        while waiting:
            rounds = waiting[:at_once]
            waiting = waiting[at_once:]
            numbers, notes = self._native.staged(source, rounds, options)
            warn(notes if rounds == [1] else [], stacklevel=3)
            at_once = max(1, _STAGED_BATCH_VALUES * len(rounds) // max(len(numbers), 1))
            yield from numbers.reshape(-1, len(rounds), self._responses).swapaxes(0, 1)
