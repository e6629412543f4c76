"""A registry of the estimators passed in `models`, which the engine knows only by a digest."""

import contextlib
import hashlib
import pickle
import weakref
from typing import Any

from .._errors import ParameterError


class RegisteredEstimator:
    """A pickled, unfitted estimator. It stays in the registry for as long as a fit refers to it."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self._content = content
        self.digest = hashlib.sha256(name.encode() + content).hexdigest()[:32]

    def __str__(self) -> str:
        return f"estimator:{self.digest}:{self.name}"

    def estimator(self) -> Any:
        """Unpickles a new copy of the estimator."""
        return pickle.loads(self._content)


_REGISTRY: weakref.WeakValueDictionary[str, RegisteredEstimator] = weakref.WeakValueDictionary()


def find_estimator(digest: object) -> RegisteredEstimator:
    if (registered := _REGISTRY.get(str(digest))) is None:
        raise ParameterError(
            "an estimator has no name. In Python, give the object itself in models"
        )
    return registered


def parse_models(models: Any) -> list[str | RegisteredEstimator]:
    """Turns the `models` argument into a list of family names and registered estimators."""
    is_single = isinstance(models, str) or hasattr(models, "fit") or not hasattr(models, "__iter__")
    parsed: list[str | RegisteredEstimator] = []
    for model in [] if models is None else [models] if is_single else models:
        if isinstance(model, str):
            parsed += model.split(",")
        else:
            taken = {other.name for other in parsed if isinstance(other, RegisteredEstimator)}
            parsed.append(_register(model, taken))
    return parsed


def _register(estimator: Any, taken: set[str]) -> RegisteredEstimator:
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
        hint = "Run: pip install 'tabmill[sklearn]'"
        raise ParameterError(f"{kind} needs scikit-learn. {hint}") from error
    # CatBoost copies its lists, which `clone` refuses. Each fit unpickles a new copy anyway.
    with contextlib.suppress(RuntimeError):
        estimator = clone(estimator)
    try:
        registered = RegisteredEstimator(name, pickle.dumps(estimator, 5))
    except Exception as error:
        raise ParameterError(
            f"{kind} cannot be pickled, so a model could not hold it ({error}). Define "
            "its classes and functions at the top of a module"
        ) from error
    return _REGISTRY.setdefault(registered.digest, registered)
