"""The estimators among `models`, which the engine knows only by a digest."""

import contextlib
import hashlib
import pickle
import weakref
from typing import Any

from ._errors import ParameterError


class Invitation:
    """An unfitted estimator. It can be found for as long as its fit holds it."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name, self._content = name, content
        self.digest = hashlib.sha256(name.encode() + content).hexdigest()[:32]

    def __str__(self) -> str:
        return f"estimator:{self.digest}:{self.name}"

    def estimator(self) -> Any:
        """A copy of its own for each caller."""
        return pickle.loads(self._content)


_OPEN: weakref.WeakValueDictionary[str, Invitation] = weakref.WeakValueDictionary()


def invitation(digest: object) -> Invitation:
    if (found := _OPEN.get(str(digest))) is None:
        raise ParameterError(
            "an estimator has no name. In Python, give the object itself in models"
        )
    return found


def listed(models: Any) -> list[str | Invitation]:
    """From one name or estimator, or several."""
    is_one = isinstance(models, str) or hasattr(models, "fit") or not hasattr(models, "__iter__")
    found: list[str | Invitation] = []
    for own in [] if models is None else [models] if is_one else models:
        if isinstance(own, str):
            found += own.split(",")
        else:
            taken = {other.name for other in found if isinstance(other, Invitation)}
            found.append(_invited(own, taken))
    return found


def _invited(estimator: Any, taken: set[str]) -> Invitation:
    if isinstance(estimator, type):
        name = estimator.__name__
        raise ParameterError(f"models has the class {name}. Give an instance: {name}()")
    kind = type(estimator).__name__
    if not all(hasattr(type(estimator), method) for method in ("fit", "predict", "get_params")):
        raise ParameterError(
            f"models has a {kind}. Give names of families, or scikit-learn estimators with fit, "
            "predict and get_params"
        )
    names = (f"{kind}_{number}" if number > 1 else kind for number in range(1, len(taken) + 2))
    name = next(name for name in names if name not in taken)
    try:
        from sklearn.base import clone
    except ImportError as error:
        cure = "Run: pip install 'tabmill[sklearn]'"
        raise ParameterError(f"{kind} needs scikit-learn. {cure}") from error
    # CatBoost copies its lists, which `clone` refuses. Each fit has a copy of its own anyway.
    with contextlib.suppress(RuntimeError):
        estimator = clone(estimator)
    try:
        new = Invitation(name, pickle.dumps(estimator, 5))
    except Exception as error:
        raise ParameterError(
            f"{kind} cannot be pickled, so a model could not hold it ({error}). Define "
            "its classes and functions at the top of a module"
        ) from error
    return _OPEN.setdefault(new.digest, new)
