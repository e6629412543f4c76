"""From the arguments of `tabmill.fit` to what the engine is given."""

import json
import os
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from . import _invitations, _native, _options, _steering
from ._cells import plain_cell
from ._dataset import Dataset
from ._errors import ParameterError
from ._images import flattened, shape_of
from ._model import Model, load
from ._parts import is_cell
from ._splits import engine_cv
from ._tables import Source, column_name, is_path
from .kernels import Kernel

# The arguments besides the target that are a column, or a value for each row.
ANSWERS = ("weight", "group", "baseline", "exposure", "query", "event", "noise")
# Those that the engine takes as they are.
_PLAIN = (
    "task",
    "huber_delta",
    "metric",
    "time_limit",
    "max_models",
    "transparent",
    "exportable",
    "checkpoint",
    "tweedie_power",
    "read",
    "effort",
    "device",
)
_SHAPE = "tsetlin.input_shape"


class Job(NamedTuple):
    trainer: _native.Trainer
    # The first is learned from, and the others are to validate on.
    tables: list[Source]
    hooks: tuple[Callable[..., bool] | None, Callable[[str], None] | None]
    notes: list[dict[str, object]]
    is_wanted: Callable[[str], bool]
    # The engine finds their estimators for as long as this holds them.
    invited: list[str | _invitations.Invitation]

    def source_of(self, data: Any, answers: dict[str, Any]) -> Source:
        """More rows to learn from, with their `target` and the like."""
        others = {use: own for use, own in answers.items() if use != "target"}
        return Dataset(data, answers["target"], **others)._source(self.is_wanted)

    def model(self, native: _native.Model) -> Model:
        return Model(native.annotated(json.dumps(self.notes), None))


def prepare(data: Any, target: Any, given: SimpleNamespace) -> Job:
    # Before the data is touched, so that a wrong device costs no time. The trainer finds it open.
    _device = _native.OpenDevice(_options.to_json(given.device))
    settings = {
        name: str(value) if isinstance(value, Kernel) else value
        for name, value in _options.flattened(given.params or {}).items()
    }
    invited = _invitations.listed(given.models)
    if invited == ["tsetlin"] and settings.get(_SHAPE) is None:
        settings[_SHAPE] = shape_of(data)
    facts = {name: getattr(given, name) for name in (*ANSWERS, "roles", "categories", "metadata")}
    dataset = Dataset(flattened(data, settings.get(_SHAPE)), target, **facts)
    uses = dataset._uses
    if (earlier := _as_model(given.init_model)) is not None:
        uses.setdefault("y", _options.names(earlier.target))
        dataset._name_target(_options.names(earlier.target))
    if "y" not in uses:
        raise ParameterError("target is None. Give the name of a column, or its values")
    options = _engine_options(given, dataset)
    options["models"] = list(map(str, invited))
    options["params"] = _steering.with_schedule(settings, (earlier and earlier.rounds) or 0)
    own_loss = _steering.derivatives(given.loss, len(uses["y"])) if callable(given.loss) else None
    trainer = _native.Trainer(
        _options.to_json(options), own_loss, None if earlier is None else earlier._native
    )

    dropped = set(_options.names(given.drop))

    def is_wanted(name: str) -> bool:
        is_used = name not in dropped and dataset._is_read(name)
        return is_used or name in (options["order_by"], options["cv"])

    notes, tables = dataset._notes(), [dataset._source(is_wanted)]
    for table in _as_datasets(given.valid, settings.get(_SHAPE)):
        notes += [note for note in table._notes() if note not in notes]
        if "weight" in table._uses and "weight" not in uses:
            raise ParameterError("valid has weights, but the training rows have none. Give both")
        answers = {use: uses[use] for use in uses if use not in ("group", "noise")}
        tables.append(table._source(is_wanted, answers))
    is_search = len(invited) != 1 or given.effort not in (None, "fast") or given.transparent
    hooks = (_steering.after_round(given.callbacks), _steering.teller(given.verbose, is_search))
    return Job(trainer, tables, hooks, notes, is_wanted, invited)


def _engine_options(given: SimpleNamespace, dataset: Dataset) -> dict[str, object]:
    uses, classes = dataset._uses, [] if given.classes is None else given.classes
    return {
        "target": uses["y"],
        **{name: getattr(given, name) for name in _PLAIN},
        "cv": engine_cv(given.cv, dataset),
        "loss": None if callable(given.loss) else given.loss,
        "quantiles": [] if given.quantiles is None else given.quantiles,
        "class_weight": _options.by_class(given.class_weight),
        "classes": [plain_cell(own, "classes", 0) for own in classes],
        "order_by": None if given.order_by is None else column_name(given.order_by),
        "positive": plain_cell(given.positive, "positive", 0),
        "cost": _options.by_class({} if given.cost is None else given.cost),
        "monotone": {} if given.monotone is None else given.monotone,
        **{use: names[0] for use, names in uses.items() if use not in ("y", "baseline")},
        "baseline": uses.get("baseline", []),
        "drop": _options.names(given.drop),
        **dataset._facts,
        "embed": _native.USUAL_EMBEDDING if given.embed is True else given.embed or None,
        **dataset._running,
        **({} if given.memory is None else {"memory": str(given.memory)}),
        **({} if given.spill_dir is None else {"spill_dir": given.spill_dir}),
        "threads": _options.threads(given.n_jobs),
        "seed": _options.seed(given.random_state),
    }


def _as_model(given: Any) -> Model | None:
    """A model, the path of one, or a fitted estimator."""
    given = getattr(given, "model_", given)
    if given is None or isinstance(given, Model):
        return given
    if not isinstance(given, str | os.PathLike):
        raise ParameterError(
            f"init_model is a {type(given).__name__} with no model. "
            "Give a Model, its path, or a fitted estimator"
        )
    return load(given)


def _as_datasets(valid: Any, image_shape: object) -> list[Dataset]:
    """A table, or `(X, y)` or `(X, y, weight)`, or a list of those."""
    if valid is None:
        return []
    if isinstance(valid, list) and all(
        _is_whole(own) or (_is_pair(own) and not all(map(is_cell, own))) for own in valid
    ):
        return [dataset for own in valid for dataset in _as_datasets(own, image_shape)]
    if _is_pair(valid):
        X = flattened(valid[0], image_shape)
        return [Dataset(X, valid[1], weight=valid[2] if len(valid) == 3 else None)]
    return [Dataset(valid)]


def _is_whole(item: object) -> bool:
    return isinstance(item, Dataset) or is_path(item) or hasattr(item, "columns")


def _is_pair(item: object) -> bool:
    if not isinstance(item, list | tuple) or len(item) not in (2, 3):
        return False
    is_row = isinstance(item[0], list | tuple) and all(map(is_cell, item[0]))
    return not (isinstance(item[1], Mapping) or is_row) and (
        _is_whole(item[0]) or not is_cell(item[0])
    )
