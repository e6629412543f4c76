"""Training from a table and the name of its target."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from . import _invitations, _native, _options, _steering
from ._cells import plain_cell
from ._dataset import Dataset
from ._errors import ParameterError
from ._images import flattened, shape_of
from ._model import Model, load
from ._notes import warn
from ._parts import is_cell
from ._tables import column_name, is_path
from .kernels import Kernel

_SHAPE = "tsetlin.input_shape"


def fit(
    data: Any,
    target: Any = None,
    *,
    task: str | None = None,
    loss: str | Callable[..., Any] | None = None,
    tweedie_power: float | None = None,
    huber_delta: float | None = None,
    quantiles: float | Sequence[float] | None = None,
    metric: str | None = None,
    positive: object = None,
    cost: Mapping[Any, float] | None = None,
    class_weight: str | Mapping[Any, float] | None = None,
    classes: Iterable[object] | None = None,
    monotone: Mapping[Any, str] | None = None,
    exposure: Any = None,
    query: Any = None,
    event: Any = None,
    weight: Any = None,
    noise: Any = None,
    group: Any = None,
    baseline: Any = None,
    drop: str | Sequence[str] | None = None,
    roles: Mapping[str, str] | None = None,
    categories: Mapping[str, Iterable[object]] | None = None,
    metadata: Mapping[str, object] | None = None,
    read: _options.Read = None,
    valid: Any = None,
    cv: int | str | None = None,
    order_by: str | int | None = None,
    init_model: Model | str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    callbacks: _steering.Callback | Iterable[_steering.Callback] | None = None,
    models: Any = None,
    effort: str | None = None,
    time_limit: float | str | None = None,
    max_models: int | None = None,
    transparent: bool = False,
    exportable: bool = False,
    embed: bool | str | os.PathLike[str] | None = None,
    params: Mapping[str, object] | None = None,
    device: str | None = None,
    memory: str | int | None = None,
    spill_dir: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    report: str | os.PathLike[str] | None = None,
    verbose: bool | None = None,
    **unknown: object,
) -> Model:
    """Trains, ensembles and calibrates models. The keywords are the flags of `tabmill fit`.

    Parameters
    ----------
    data : a frame, array, sparse matrix, dict of columns, list of dicts, `Dataset` or path
    target : name of the column to predict, or its values, or several; a `Dataset` may have it
    task : "binary", "multiclass", "multilabel", "regression", "ranking" or "survival"; inferred if
        absent
    loss : "log_loss", "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma",
        "tweedie", "lambdamart", "pairwise", "cox" or "aft", which implies the task; or a function
        of the targets and the raw scores that returns the gradient and the hessian
    tweedie_power : for "tweedie", between 1 and 2; 1.5 if absent
    huber_delta : for "huber", the error from which it is linear
    quantiles : the rising levels to predict; they imply the loss "quantile"
    metric : what early stopping follows and the leaderboard shows first
    positive : of two classes, the one that a threshold and "f1" are about; the second if absent
    cost : class to the cost of missing a row of it; 1 for the others
    class_weight : "balanced", or class to how much it counts in training
    classes : for "tsetlin", all classes, if these rows may lack some that later rows will have
    monotone : column name to "up" or "down", the only way that it may move the prediction
    exposure, query, event, weight, noise, group, baseline : as for `Dataset`
    roles, categories, metadata : the same
    drop : names of columns not to use
    read : what cannot be detected of a file, such as {"decimal": ","}
    valid : a table to stop and score on, never trained on; `(X, y)` or `(X, y, weight)` if it
        lacks the target. Of a list of them, the last decides when to stop.
    cv : a number of folds to stop and score on, or the name of a column that has each row's fold
    order_by : a column of times or numbers; rows are then scored by models of earlier rows alone
    init_model : a booster or Tsetlin machine to go on from
    checkpoint : a folder for snapshots, from which the same call goes on if it is made again
    callbacks : functions that are given a `Round` after each, and may return True to stop
    models : families among "boost", "forest", "gp", "tsetlin", "mlp", "glm", "scorecard",
        "rulefit" and "additive", all that suit if absent; the guests "lightgbm", "xgboost",
        "catboost", "ft_transformer" and "tabicl"; and scikit-learn estimators
    effort : "fast", "balanced" or "best"; "balanced" if absent, but "fast" with one family
    time_limit : the longest that the fit may take, in seconds or as "90s", "5m" or "1h"
    max_models : the most members of the ensemble, each then refitted on all rows
    transparent : whether to give one GLM, scorecard, rulefit or additive model, and no more
    exportable : whether to use only families and columns that `Model.export` can write
    embed : True, or a sentence-transformers model or folder, to embed columns of text too
    params : parameters by names such as "boost.max_depth"
    device : "cpu", "auto", "gpu", "cuda[:N]", "metal[:N]" or "vulkan[:N]"
    memory : a budget such as "2GB"; cells of a file and bins that exceed it go to disk
    spill_dir : the folder for them; by default the system's temporary folder
    n_jobs : number of threads; by default all cores
    random_state : the seed
    report : an HTML file to get the model's report
    verbose : whether to print the plan and each result; a search does in a terminal or notebook

    What training found worth telling is in the model's `notes`. The first Ctrl-C in a search
    returns the best model so far, with a warning.
    """
    _options.refuse_unknown(unknown, fit)
    # Before the data is touched, so that a wrong device costs no time.
    _native.check_device(_options.to_json(device))
    if report is not None and not os.access(os.path.dirname(report) or ".", os.W_OK):
        raise ParameterError(
            f"cannot write {os.fspath(report)}. Give a file in a folder that exists"
        )
    settings = {
        name: str(value) if isinstance(value, Kernel) else value
        for name, value in _options.flattened(params or {}).items()
    }
    invited = _invitations.listed(models)
    if invited == ["tsetlin"] and settings.get(_SHAPE) is None:
        settings[_SHAPE] = shape_of(data)
    data = flattened(data, settings.get(_SHAPE))
    facts: Any = {"roles": roles, "categories": categories, "metadata": metadata}
    facts |= {"exposure": exposure, "query": query, "event": event, "noise": noise}
    dataset = Dataset(data, target, weight=weight, group=group, baseline=baseline, **facts)
    uses = dataset._uses
    if "y" not in uses:
        raise ParameterError("target is None. Give the name of a column, or its values")
    if (earlier := _as_model(init_model)) is not None:
        dataset._name_target(_options.names(earlier.target))
    options: dict[str, object] = {
        "target": uses["y"],
        "task": task,
        "loss": None if callable(loss) else loss,
        "huber_delta": huber_delta,
        "quantiles": [] if quantiles is None else quantiles,
        "metric": metric,
        "class_weight": _options.by_class(class_weight),
        "classes": [] if classes is None else [plain_cell(own, "classes", 0) for own in classes],
        "cv": cv,
        "order_by": None if order_by is None else column_name(order_by),
        "positive": plain_cell(positive, "positive", 0),
        "cost": _options.by_class({} if cost is None else cost),
        "time_limit": time_limit,
        "max_models": max_models,
        "transparent": transparent,
        "exportable": exportable,
        "checkpoint": checkpoint,
        "tweedie_power": tweedie_power,
        "monotone": {} if monotone is None else monotone,
        **{use: names[0] for use, names in uses.items() if use not in ("y", "baseline")},
        "baseline": uses.get("baseline", []),
        "drop": _options.names(drop),
        **dataset._facts,
        "read": read,
        "models": list(map(str, invited)),
        "embed": _native.USUAL_EMBEDDING if embed is True else embed or None,
        "effort": effort,
        "params": _steering.with_schedule(settings, (earlier and earlier.rounds) or 0),
        "device": device,
        **dataset._running,
        **({} if memory is None else {"memory": str(memory)}),
        **({} if spill_dir is None else {"spill_dir": spill_dir}),
        "threads": _options.threads(n_jobs),
        "seed": _options.seed(random_state),
    }
    own_loss = _steering.derivatives(loss, len(uses["y"])) if callable(loss) else None
    trainer = _native.Trainer(
        _options.to_json(options), own_loss, None if earlier is None else earlier._native
    )

    dropped = set(_options.names(drop))

    def is_wanted(name: str) -> bool:
        is_used = name not in dropped and dataset._is_read(name)
        return is_used or name in (options["order_by"], cv)

    notes, tables = dataset._notes(), [dataset._source(is_wanted)]
    for table in _as_datasets(valid, settings.get(_SHAPE)):
        notes += [note for note in table._notes() if note not in notes]
        if "weight" in table._uses and "weight" not in uses:
            raise ParameterError("valid has weights, but the training rows have none. Give both")
        answers = {use: uses[use] for use in uses if use not in ("group", "noise")}
        tables.append(table._source(is_wanted, answers))
    is_search = len(invited) != 1 or effort not in (None, "fast")
    is_search = is_search or transparent
    hooks = (_steering.after_round(callbacks), _steering.teller(verbose, is_search))
    model = Model(trainer.fit(tables, json.dumps(notes), hooks))
    warn([note for note in model.notes if note["code"] == "interrupted"], stacklevel=3)
    if report is not None:
        model.report(report, n_jobs=n_jobs)
    return model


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
