"""The state of a model, and the conversion of the tables that its methods are given."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._binning import Binning
from .._data.columns import column_names, name_matcher, printed_tuples
from .._data.images import flatten_images
from .._data.tables import Source
from .._dataset import Dataset
from .._errors import DataError, ModelFileError, ParameterError
from .._notes import warn
from .._types import Floats
from .rows import as_table


def squeeze_outputs(numbers: Floats) -> Floats:
    """Drops the output axis if there is only one output."""
    return numbers[:, 0] if numbers.shape[1] == 1 else numbers


class BaseModel:
    """The engine's model, and the properties that describe it."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        self._facts = json.loads(native.describe())
        self._features = native.names(True)
        offsets = {use: column_names(self._facts[use]) for use in ("baseline", "exposure")}
        self._offsets = {use: names for use, names in offsets.items() if names}
        self._is_wanted = name_matcher([*self._features, *offsets["exposure"]])
        special_names = [
            name
            for use in ("target", "weight", "query", "event", *offsets)
            for name in column_names(self._facts[use])
        ]
        self._tuple_names = printed_tuples([*native.names(False), *special_names])
        classes = self._facts["classes"]
        self._outputs = len(self._facts["outputs"])
        # The width of a prediction: the number of classes, or else of outputs.
        self._responses = len(classes) or self._outputs
        self._output_axis = (self._outputs,) if self._outputs > 1 else ()
        has_strings = any(isinstance(label, str) for label in classes)
        self._classes = np.array(classes, dtype=object if has_strings else None)

    def __getstate__(self) -> dict[str, bytes]:
        """The state for skops, which saves no function and so cannot use `__reduce__`."""
        content = self._native.to_bytes()
        try:
            _native.Model.from_bytes(content, trust=False)
        except ModelFileError as error:
            raise ParameterError(
                "the model holds an external estimator as a pickle, which skops must not open. "
                "Use pickle, Model.save or tabmill.mlflow"
            ) from error
        return {"content": content}

    def __setstate__(self, state: dict[str, bytes]) -> None:
        # Whoever trusts this type in skops has not agreed to open a pickle inside it.
        BaseModel.__init__(self, _native.Model.from_bytes(state["content"], trust=False))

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
        """The name of each raw score: its class, quantile or target."""
        return list(self._facts["outputs"])

    @property
    def rounds(self) -> int | None:
        """The number of rounds that its trees were grown in."""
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
        """In a binary task, the probability threshold for predicting the `positive` class."""
        return None if self._facts["threshold"] is None else float(self._facts["threshold"])

    @property
    def positive(self) -> Any:
        """The positive class, which raw scores, explanations, the threshold and F1 refer to."""
        return self._facts["positive"]

    @property
    def signal(self) -> dict[str, Any] | None:
        """The held-out `skill` against a constant prediction; 95% interval `lower` to `upper`."""
        return None if self._facts["signal"] is None else dict(self._facts["signal"])

    @property
    def dependence(self) -> dict[str, Any] | None:
        """The `time` or the `entity` that makes rows dependent, or the `series`; else None."""
        dependence: dict[str, Any] | None = copy.deepcopy(self._facts["dependence"])
        return dependence

    @property
    def oof(self) -> Floats | None:
        """The out-of-fold probabilities or value of each training row.

        A row that was never held out has NaN. It is None if none was, and once the model is loaded.
        """
        flat = self._native.out_of_fold()
        return None if flat is None else squeeze_outputs(flat.reshape(-1, self._responses))

    @property
    def fingerprint(self) -> str:
        """A hash of what was learned. Timings, threads, devices and containers do not enter it."""
        return str(self._facts["fingerprint"])

    @property
    def device(self) -> str:
        """What `to` chose: "cpu", "auto", or a GPU such as "cuda:0".

        A family with no GPU kernels for prediction still predicts on the CPU.
        """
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
        """Findings from training. Each note has a stable `code`."""
        return copy.deepcopy(list(self._facts["notes"]))

    @property
    def plan(self) -> list[dict[str, Any]]:
        """Where each learner ran, and why."""
        return copy.deepcopy(list(self._facts["plan"]))

    def _as_source(self, X: Any, weighted: bool = False) -> Source:
        X = as_table(flatten_images(X, self._facts["input_shape"]), self._features)
        weight = self._facts["weight"] if weighted else None
        return self._source(Dataset(X), {"weight": [weight]} if weight else {}, stacklevel=5)

    def _as_labelled_source(
        self, X: Any, y: Any, weight: Any, by: str | None = None, other: BaseModel | None = None
    ) -> tuple[Source, str | None]:
        """Converts a table with its target, and gives the name of any weights passed with it.

        It also takes the column `by`, the group, and the columns that an `other` model reads.
        """
        X = flatten_images(X, self._facts["input_shape"])
        dataset = Dataset(X, y, weight=weight)
        uses = {"y": column_names(self.target)}
        [weight_name] = dataset._uses.get("weight", [None])
        for use in ("weight", "query", "event"):
            if (name := (weight_name if use == "weight" else None) or self._facts[use]) is not None:
                uses[use] = [name]
        further = [by, self._facts["group"]]
        if other is not None:
            further += [*other._features, *(n for names in other._offsets.values() for n in names)]
        is_further = name_matcher([name for name in further if name is not None])
        return self._source(dataset, uses, stacklevel=5, is_further=is_further), weight_name

    def _source(
        self,
        dataset: Dataset,
        uses: dict[str, list[str]],
        stacklevel: int,
        is_further: Callable[[str], bool] | None = None,
    ) -> Source:
        warn(dataset._notes(), stacklevel)
        for use in ("baseline", "exposure"):
            if use in dataset._uses and use not in self._offsets:
                raise DataError(f"the table has its {use}, but the model had none. Leave it out")
            if (
                use in self._offsets
                and use not in dataset._uses
                and isinstance(dataset._on_host(), np.ndarray)
            ):
                raise DataError(f"the model needs the {use}. Give Dataset(X, {use}=...)")
        dataset._adopt_names(self._tuple_names)
        if is_further is None:
            return dataset._source(self._is_wanted, uses | self._offsets)
        return dataset._source(
            lambda name: self._is_wanted(name) or is_further(name), uses | self._offsets
        )
