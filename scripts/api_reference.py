"""An mkdocs hook that makes the page api.md from the docstrings of the installed package."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import tabmill
import tabmill.mlflow
import tabmill.polars
import tabmill.spark


def as_markdown(docstring: str) -> str:
    """Turns the docstrings' sections, and their entries "name : meaning", into lists."""
    text = re.sub(r"^(\w+)\n-{4,}$", r"**\1**\n", docstring, flags=re.MULTILINE)
    return re.sub(r"^(\w[\w, ]*) : ", r"- `\1`: ", text, flags=re.MULTILINE)


def signature(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(plain))


def members(cls: type) -> Iterator[str]:
    """The public methods and properties that tabmill defines and documents."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("tabmill")]
    for name in sorted({name for base in ours for name in vars(base)}):
        member = getattr(cls, name, None)
        is_public = not re.match(r"_|set_\w+_request", name)
        if is_public and (inspect.isfunction(member) or isinstance(member, property)):
            call = signature(member) if inspect.isfunction(member) else ""
            yield f"**`{name}{call}`**\n\n{as_markdown(inspect.getdoc(member) or '')}"


def sections() -> Iterator[str]:
    yield "# Python API"
    for name in sorted(dir(tabmill), key=lambda name: (name not in tabmill.__all__, name.lower())):
        item = getattr(tabmill, name)
        if callable(item):
            yield f"## {name}"
            if inspect.isfunction(item) or name == "Dataset" or name not in tabmill.__all__:
                yield f"`tabmill.{name}{signature(item)}`"
            yield as_markdown(inspect.getdoc(item) or "")
            yield from members(item) if inspect.isclass(item) else ()
    for module in (tabmill.mlflow, tabmill.polars, tabmill.spark):
        yield f"## {module.__name__}"
        yield inspect.getdoc(module) or ""
        for name in module.__all__:
            item = getattr(module, name)
            yield f"### {name}"
            yield f"`{module.__name__}.{name}{signature(item)}`"
            yield as_markdown(inspect.getdoc(item) or "")
            yield from members(item) if inspect.isclass(item) else ()


def on_files(files: Files, config: MkDocsConfig) -> Files:
    files.append(File.generated(config, "api.md", content="\n\n".join(sections())))
    return files
