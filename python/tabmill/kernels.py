"""Kernels for Gaussian processes. They combine by `+` and `*`, and a number times one scales it.

Each has a variance of 1, and hyperparameters in the units of its columns; dates are in days.
`length_scale` is one number, or one for each column; if it is None, it comes from the data.
`columns` are names, or positions counted from 0. `fixed` is True, or names the hyperparameters that
are not to be learned. `str(kernel)` is the expression that the command line takes.
"""

from __future__ import annotations

import ast
import json
import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar

from ._errors import ParameterError

__all__ = [
    "RBF",
    "Kernel",
    "Linear",
    "Matern",
    "Periodic",
    "Product",
    "RationalQuadratic",
    "Scale",
    "Sum",
]

_Lengths = float | Sequence[float] | None
_Fixed = bool | str | Sequence[str]


@dataclass(eq=False, repr=False)
class Kernel:
    """What all kernels share."""

    _name: ClassVar[str]
    # So that a NumPy number times a kernel is left to `__rmul__`.
    __array_ufunc__: ClassVar[None] = None

    def __add__(self, other: Kernel) -> Kernel:
        return _combine(Sum, self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return _combine(Product, self, other)
        if isinstance(other, numbers.Real):
            return Scale(self, float(other))
        return NotImplemented

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and str(self) == str(other)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Its arguments, as scikit-learn's searches want them."""
        params = {field.name: getattr(self, field.name) for field in fields(self)}
        if deep and isinstance(inner := params.get("kernel"), Kernel):
            params |= {f"kernel__{name}": value for name, value in inner.get_params().items()}
        return params

    def set_params(self, **given: Any) -> Kernel:
        """Changes some of `get_params`."""
        for name, value in given.items():
            if name not in (known := self.get_params()):
                raise ParameterError(f"{self!r} has no {name}. Choose from {', '.join(known)}")
            if name.startswith("kernel__"):
                known["kernel"].set_params(**{name.removeprefix("kernel__"): value})
            else:
                setattr(self, name, value)
        return self

    def _set_arguments(self) -> dict[str, Any]:
        ordered = sorted(fields(self), key=lambda field: field.kw_only is True)
        values = {field.name: getattr(self, field.name) for field in ordered}
        return {
            name: value
            for name, value in values.items()
            if value is not None and value is not False
        }

    def __str__(self) -> str:
        arguments = self._set_arguments()
        inner = [str(arguments.pop("kernel"))] if "kernel" in arguments else []
        named = [
            f"{name}={json.dumps(value, default=_json_value)}" for name, value in arguments.items()
        ]
        return f"{self._name}({', '.join(inner + named)})"

    def __repr__(self) -> str:
        named = (f"{name}={_short_repr(value)}" for name, value in self._set_arguments().items())
        return f"{type(self).__name__}({', '.join(named).removeprefix('kernel=')})"


@dataclass(eq=False, repr=False)
class _Leaf(Kernel):
    _: KW_ONLY
    columns: str | int | Sequence[str | int] | None = None
    fixed: _Fixed = False


@dataclass(eq=False, repr=False)
class RBF(_Leaf):
    """exp(-r²/2), where r is the distance in length scales. Its functions are very smooth."""

    _name = "rbf"
    length_scale: _Lengths = None


@dataclass(eq=False, repr=False)
class Matern(_Leaf):
    """Functions with no derivative, one or two, for a `nu` of 0.5, 1.5 or 2.5."""

    _name = "matern"
    length_scale: _Lengths = None
    nu: float = 2.5


@dataclass(eq=False, repr=False)
class Periodic(_Leaf):
    """exp(-2 Σ sin²(π d / period) / length_scale²), summed over the columns' differences d."""

    _name = "periodic"
    length_scale: _Lengths = None
    period: float = 1.0


@dataclass(eq=False, repr=False)
class RationalQuadratic(_Leaf):
    """(1 + r² / (2 alpha))^-alpha: a mixture of `RBF`s of many length scales."""

    _name = "rational_quadratic"
    length_scale: _Lengths = None
    alpha: float = 1.0


@dataclass(eq=False, repr=False)
class Linear(_Leaf):
    """The inner product of two rows, which `normalize` standardises first."""

    _name = "linear"


@dataclass(eq=False, repr=False)
class Scale(Kernel):
    """`kernel` times a `variance`, in the square of the target's unit."""

    _name = "scale"
    kernel: Kernel
    variance: float = 1.0
    _: KW_ONLY
    fixed: _Fixed = False


@dataclass(eq=False, repr=False)
class _Composite(Kernel):
    kernels: Sequence[Kernel]

    def _format(self, format_kernel: Any) -> str:
        parts = (
            f"({format_kernel(kernel)})" if isinstance(kernel, Sum) else format_kernel(kernel)
            for kernel in self.kernels
        )
        return f" {self._name} ".join(parts)

    def __str__(self) -> str:
        return self._format(str)

    def __repr__(self) -> str:
        return self._format(repr)


class Sum(_Composite):
    """What `+` makes of its `kernels`."""

    _name = "+"


class Product(_Composite):
    """What `*` makes of its `kernels`."""

    _name = "*"


def _combine(kind: type[_Composite], *sides: Kernel) -> Kernel:
    parts = (side.kernels if isinstance(side, kind) else [side] for side in sides)
    return kind([kernel for part in parts for kernel in part])


def _json_value(value: Any) -> object:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise ParameterError(f"a kernel was given {value!r}. Give numbers, names, or lists of them")


def _short_repr(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_short_repr, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else repr(value)


def _parse(expression: str) -> Kernel:
    """Parses a kernel expression that the engine wrote."""
    kinds = {kind._name: kind for kind in (RBF, Matern, Periodic, RationalQuadratic, Linear, Scale)}

    def build(node: Any) -> Any:
        if isinstance(node, ast.BinOp):
            kind = Sum if isinstance(node.op, ast.Add) else Product
            return _combine(kind, build(node.left), build(node.right))
        if isinstance(node, ast.Call):
            named = {str(keyword.arg): build(keyword.value) for keyword in node.keywords}
            return kinds[ast.unparse(node.func)](*map(build, node.args), **named)
        return True if isinstance(node, ast.Name) else ast.literal_eval(node)

    kernel: Kernel = build(ast.parse(expression, mode="eval").body)
    return kernel
