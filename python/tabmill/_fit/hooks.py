"""The user's functions that the engine calls in training: a loss, a schedule and callbacks."""

import numbers
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._errors import ParameterError
from .._types import Floats

# The limit on the rounds of early stopping if n_estimators is unset.
_DEFAULT_MAX_ROUNDS = 3000


@dataclass(frozen=True)
class Round:
    """What a callback receives after each round. If it returns True, that stage ends there."""

    stage: str
    """First "training", and then "refitting" if the model is trained afresh on all rows."""
    number: int
    """The rounds done in this stage."""
    limit: int
    metric: str
    scores: dict[str, float]
    """The metric on "held_out" rows, or on "valid_0", "valid_1" and so on."""


Callback = Callable[[Round], object]


class Hooks(NamedTuple):
    """The functions by which the engine reports on a fit."""

    after_round: Callable[..., bool] | None
    print_line: Callable[[str], None] | None


def as_callback_list(callbacks: Callback | Iterable[Callback] | None) -> list[Callback]:
    functions = (
        list(callbacks) if isinstance(callbacks, Iterable) else [callbacks] if callbacks else []
    )
    if not all(map(callable, functions)):
        raise ParameterError("callbacks must be functions. Give each one argument, a tabmill.Round")
    return functions


def round_hook(callbacks: Callback | Iterable[Callback] | None) -> Callable[..., bool] | None:
    functions = as_callback_list(callbacks)

    def call(stage: str, number: int, limit: int, metric: str, scores: Any) -> bool:
        # Every callback is called, even if an earlier one asks to stop.
        results = [
            callback(Round(stage, number, limit, metric, dict(scores))) for callback in functions
        ]
        return any(isinstance(answer, bool | np.bool_) and answer for answer in results)

    return call if functions else None


def progress_printer(verbose: bool | None, is_search: bool) -> Callable[[str], None] | None:
    """Returns a function that prints progress, or None for a silent fit.

    If `verbose` is None, a search prints in a terminal or a notebook.
    """
    is_interactive = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
    prints = is_search and is_interactive if verbose is None else verbose
    return (lambda line: print(line, file=sys.stderr, flush=True)) if prints else None


def wrap_loss(loss: Callable[..., Any], targets: int) -> Callable[[Floats, Floats], object]:
    """Wraps `loss(y, raw)` for the engine, which passes flat arrays with `targets` values a row."""

    def call(y: Floats, raw: Floats) -> tuple[Floats, ...]:
        rows = len(y) // targets
        y, raw = (flat if len(flat) == rows else flat.reshape(rows, -1) for flat in (y, raw))
        result = loss(y, raw)
        try:
            gradient, hessian = (np.asarray(values, np.float64) for values in result)
            if gradient.shape == raw.shape and hessian.shape in (raw.shape, ()):
                return gradient.flatten(), np.broadcast_to(hessian, raw.shape).flatten()
        except (TypeError, ValueError):
            pass
        raise ParameterError(
            f"the loss must return (gradient, hessian), each of the scores' shape {raw.shape}"
        )

    return call


def expand_schedule(params: dict[str, Any], rounds_before: int) -> dict[str, Any]:
    """Turns a learning rate that is a function of the round, from 0, into a list."""
    schedule = params.get("boost.learning_rate")
    rounds = params.get("boost.n_estimators")
    if not callable(schedule):
        return params
    is_valid = isinstance(rounds, int | np.integer) and 0 < rounds <= 1_000_000
    count = rounds_before + int(rounds if is_valid and rounds else _DEFAULT_MAX_ROUNDS)
    rates = [schedule(number) for number in range(count)]
    for number, rate in enumerate(rates):
        if not (isinstance(rate, numbers.Real) and 0 <= float(rate) <= 1):
            raise ParameterError(
                f"boost.learning_rate gives {rate!r} for round {number}. Keep it from 0 to 1 "
                f"for all {count} rounds, or lower n_estimators"
            )
    # A schedule may decay to 0, but the engine accepts only positive rates.
    rates = [1e-300 if number and rate == 0 else rate for number, rate in enumerate(rates)]
    return params | {"boost.learning_rate": rates}
