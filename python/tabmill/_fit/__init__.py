"""Training from a table and the name of its target."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from .._errors import ParameterError
from .._model import Model
from .._notes import warn
from .._types import ReadOptions
from .hooks import Callback
from .job import Job, prepare
from .keywords import defaults, refuse_unknown, with_declared_options


@with_declared_options
def fit(
    data: Any,
    target: Any = None,
    *,
    task: str | None = None,
    loss: str | Callable[..., Any] | None = None,
    tweedie_power: float | None = None,
    huber_delta: float | None = None,
    quantiles: float | Sequence[float] | None = None,
    metric: str | Callable[..., Any] | None = None,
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
    read: ReadOptions = None,
    valid: Any = None,
    cv: Any = None,
    order_by: str | int | None = None,
    independent_rows: bool = False,
    horizon: int | None = None,
    series: str | Sequence[str] | None = None,
    init_model: Model | str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    callbacks: Callback | Iterable[Callback] | None = None,
    models: Any = None,
    effort: str | None = None,
    time_limit: float | str | None = None,
    max_models: int | None = None,
    max_features: int | None = None,
    max_latency: str | None = None,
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
    huber_delta : for "huber", the error above which the loss is linear
    quantiles : the levels to predict, in ascending order; they imply the loss "quantile"
    metric : the metric for early stopping and the ensemble, which the leaderboard shows first: a
        name, a function of `(y_true, y_pred)`, or a scikit-learn scorer
    positive : of two classes, the one that raw scores, explanations, `monotone`, a threshold and
        "f1" are about; the second if absent
    cost : class to the cost of misclassifying a row of it; 1 for the others
    class_weight : "balanced", or class to its weight in training
    classes : for "tsetlin", all classes, if these rows may lack some that later rows will have
    monotone : column name to "up" or "down", its monotone constraint
    exposure, query, event, weight, noise, group, baseline : as for `Dataset`
    roles, categories, metadata : the same
    drop : names of columns not to use
    read : settings for reading a file, such as {"decimal": ","}
    valid : a validation table, never trained on; `(X, y)` or `(X, y, weight)` if it lacks the
        target. Of a list of them, the last is used for early stopping.
    cv : a number of cross-validation folds, the name of a column that has each row's fold, a
        scikit-learn splitter, or pairs of the rows to train on and to test
    order_by : a column of times or numbers; rows are then scored by models of earlier rows alone
    independent_rows : whether to shuffle the rows, without looking for a time or a repeated entity
    horizon : the number of steps that `Model.forecast` is to give
    series : with a horizon, the column or columns that name each row's series
    init_model : a booster or Tsetlin machine to continue training
    checkpoint : a folder for snapshots, from which the same call resumes if it is made again
    callbacks : functions that are given a `Round` after each, and may return True to stop
    models : families among "boost", "forest", "gp", "tsetlin", "mlp", "glm", "scorecard",
        "rulefit" and "additive", all that suit if absent; the external "lightgbm", "xgboost",
        "catboost", "ft_transformer", "tabicl" and "distilled_tabicl"; and scikit-learn estimators
    effort : "fast", "balanced" or "best"; "balanced" if absent, but "fast" with one family
    time_limit : the longest that the fit may take, in seconds or as "90s", "5m" or "1h"
    max_models : the maximum number of ensemble members, each then refitted on all rows
    max_features : the maximum number of features, which are then chosen by held-out loss
    max_latency : the longest that predicting one row may take on this machine, such as "20us". A
        slower model is distilled into one booster.
    transparent : whether to give one GLM, scorecard, rulefit or additive model, and no more
    exportable : whether to use only models that `Model.export` can write
    embed : True, or a sentence-transformers model or folder, to embed columns of text too
    params : parameters by names such as "boost.max_depth"
    device : "cpu", "auto", "gpu", "cuda[:N]", "metal[:N]" or "vulkan[:N]"
    memory : a budget such as "2GB"; cells of a file and bins that exceed it go to disk
    spill_dir : the folder for them; by default the system's temporary folder
    n_jobs : number of threads; by default all cores
    random_state : the seed
    report : an HTML file to write the model's report to
    verbose : whether to print the plan and each result; a search does in a terminal or notebook

    Findings from training are in the model's `notes`. The first Ctrl-C in a search
    returns the best model so far, with a warning.
    """
    arguments = dict(locals())
    refuse_unknown(arguments.pop("unknown"), fit)
    check_report(arguments.pop("report"))
    job = create_job(**arguments, **unknown)
    model = job.model(job.trainer.fit(job.tables, job.hooks))
    unmet = ("interrupted", "latency_not_met")
    warn([note for note in model.notes if note["code"] in unmet], stacklevel=3)
    if report is not None:
        model.report(report, n_jobs=n_jobs)
    return model


def check_report(path: str | os.PathLike[str] | None) -> None:
    if path is not None and not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise ParameterError(f"cannot write {os.fspath(path)}. Give a file in a folder that exists")


def create_job(data: Any, target: Any = None, **keywords: Any) -> Job:
    """Prepares a fit from any arguments of `fit` except `report`, and fills in the defaults."""
    return prepare(data, target, SimpleNamespace(**defaults(fit) | keywords))
