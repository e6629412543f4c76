"""Takes the keywords of `tabmill.fit` from the engine's declaration of each fit option.

`fit` writes out keywords with their types, for type checkers and editors. An option that it does
not write out is still accepted, passed to the engine unchanged, and listed by `help`.
"""

import difflib
import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from .. import _native
from .._errors import ParameterError

Function = TypeVar("Function", bound=Callable[..., object])


class Option(NamedTuple):
    """One entry of the engine's `FitOptions`."""

    # The engine's name for it, which is its key in a configuration file.
    name: str
    keyword: str
    default: object
    description: str

    @property
    def keyword_default(self) -> object:
        """The default in Python, where None stands for an empty list or mapping."""
        return None if isinstance(self.default, list | dict) else self.default


OPTIONS = [Option(**declared) for declared in json.loads(_native.fit_options())]


def with_declared_options(function: Function) -> Function:
    """Adds the options that `function` does not write out to its signature and its docstring."""
    written = inspect.signature(function).parameters
    options = [option for option in OPTIONS if option.keyword not in written]
    keywords = [
        inspect.Parameter(
            option.keyword, inspect.Parameter.KEYWORD_ONLY, default=option.keyword_default
        )
        for option in options
    ]
    entries = [
        textwrap.fill(f"{option.keyword} : {option.description}", 96, subsequent_indent="    ")
        for option in options
    ]
    return _extend(function, keywords, entries)


def with_keywords_of(source: Callable[..., object]) -> Callable[[Function], Function]:
    """Shows the keyword-only parameters of `source` on a function that passes them on to it."""
    keywords = _keyword_parameters(source)
    names = {keyword.name for keyword in keywords}
    entries = [entry for entry in _entries(source) if entry.split()[0].rstrip(",") in names]
    return lambda function: _extend(function, keywords, entries)


def defaults(function: Callable[..., object]) -> dict[str, Any]:
    """The default of each keyword-only parameter."""
    return {keyword.name: keyword.default for keyword in _keyword_parameters(function)}


def engine_options(arguments: Mapping[str, object]) -> dict[str, object]:
    """The declared options among `arguments`, unconverted, by the engine's names.

    An option that is at its default of None is left out, so that the engine's default applies.
    """
    return {
        option.name: arguments[option.keyword]
        for option in OPTIONS
        if option.keyword in arguments
        and not (arguments[option.keyword] is None and option.keyword_default is None)
    }


def refuse_unknown(names: Iterable[str], function: Callable[..., object]) -> None:
    """Raises for the first of `names` that `function` does not take, with the nearest keyword."""
    parameters = inspect.signature(function).parameters.values()
    known = [parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]
    for name in names:
        if name not in known:
            renamed = [option.keyword for option in OPTIONS if option.name == name]
            nearest = renamed or difflib.get_close_matches(name, known, 1)
            hint = f'Did you mean "{nearest[0]}"?' if nearest else f"Choose from {', '.join(known)}"
            raise ParameterError(f'there is no option "{name}". {hint}')


def _keyword_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [parameter for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]


def _parameters_section(function: Callable[..., object]) -> str:
    """The docstring's paragraph under "Parameters". It is empty if Python drops docstrings."""
    below_heading = (inspect.getdoc(function) or "").partition("Parameters\n----------\n")[2]
    return below_heading.partition("\n\n")[0]


def _entries(function: Callable[..., object]) -> list[str]:
    """Each "name : description" of the docstring, with its continuation lines."""
    return re.findall(r"^\S.*(?:\n +.*)*", _parameters_section(function), re.MULTILINE)


def _extend(function: Function, keywords: list[inspect.Parameter], entries: list[str]) -> Function:
    """Lists `keywords` before the function's `**` parameter, and `entries` in its docstring."""
    signature = inspect.signature(function)
    *written, variadic = signature.parameters.values()
    extended = signature.replace(parameters=[*written, *keywords, variadic])
    function.__signature__ = extended  # type: ignore[attr-defined]
    if docstring := inspect.getdoc(function):
        section = _parameters_section(function)
        function.__doc__ = docstring.replace(section, "\n".join([section, *entries]))
    return function
