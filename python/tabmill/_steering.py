"""The functions by which a caller steers training: a loss, a schedule and callbacks."""

import numbers
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import ParameterError

Floats = NDArray[np.float64]
# The most that early stopping runs if n_estimators is unset.
_USUAL_MOST_ROUNDS = 3000


@dataclass(frozen=True)
class Round:
    """What a callback is told after each round. If it returns True, that stage ends there."""

    stage: str
    """First "training", and then "refitting" if the model is trained afresh on all rows."""
    number: int
    """The rounds done in this stage."""
    limit: int
    metric: str
    scores: dict[str, float]
    """The metric on "held_out" rows, or on "valid_0", "valid_1" and so on."""


Callback = Callable[[Round], object]


def listed(callbacks: Callback | Iterable[Callback] | None) -> list[Callback]:
    found = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks] if callbacks else []
    if not all(map(callable, found)):
        raise ParameterError("callbacks must be functions. Give each one argument, a tabmill.Round")
    return found


def after_round(callbacks: Callback | Iterable[Callback] | None) -> Callable[..., bool] | None:
    heard = listed(callbacks)

    def call(stage: str, number: int, limit: int, metric: str, scores: Any) -> bool:
        # Every callback hears of the round, whatever an earlier one answers.
        answers = [own(Round(stage, number, limit, metric, dict(scores))) for own in heard]
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

    return call if heard else None


def teller(verbose: bool | None, is_search: bool) -> Callable[[str], None] | None:
    """What prints the lines of progress. Unasked, a search does so where someone is watching."""
    is_watched = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
    tells = is_search and is_watched if verbose is None else verbose
    return (lambda line: print(line, file=sys.stderr, flush=True)) if tells else None


def derivatives(loss: Callable[..., Any], targets: int) -> Callable[[Floats, Floats], object]:
    """`loss(y, raw)` for an engine that has both flat, with so many `targets` for a row."""

    def call(y: Floats, raw: Floats) -> tuple[Floats, ...]:
        rows = len(y) // targets
        y, raw = (own if len(own) == rows else own.reshape(rows, -1) for own in (y, raw))
        given = loss(y, raw)
        try:
            gradient, hessian = (np.asarray(own, np.float64) for own in given)
            if gradient.shape == raw.shape and hessian.shape in (raw.shape, ()):
                return gradient.flatten(), np.broadcast_to(hessian, raw.shape).flatten()
        except (TypeError, ValueError):
            pass
        raise ParameterError(
            f"the loss must return (gradient, hessian), each of the scores' shape {raw.shape}"
        )

    return call


def with_schedule(params: dict[str, Any], rounds_before: int) -> dict[str, Any]:
    """Turns a learning rate that is a function of the round, from 0, into a list."""
    rate, rounds = params.get("boost.learning_rate"), params.get("boost.n_estimators")
    if not callable(rate):
        return params
    is_sound = isinstance(rounds, int | np.integer) and 0 < rounds <= 1_000_000
    count = rounds_before + int(rounds if is_sound and rounds else _USUAL_MOST_ROUNDS)
    rates = [rate(number) for number in range(count)]
    for number, own in enumerate(rates):
        if not (isinstance(own, numbers.Real) and 0 <= float(own) <= 1):
            raise ParameterError(
                f"boost.learning_rate gives {own!r} for round {number}. Keep it from 0 to 1 "
                f"for all {count} rounds, or lower n_estimators"
            )
    # A schedule may well end at 0, which no constant rate may be.
    return params | {
        "boost.learning_rate": [
            1e-300 if number and own == 0 else own for number, own in enumerate(rates)
        ]
    }
