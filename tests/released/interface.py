"""The public names, one fact on each line. Run this file to add new ones to interface.txt."""

import inspect
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tabmill

HERE = Path(__file__).parent
CRATES = HERE.parents[1] / "crates"
RECORD = HERE / "interface.txt"


DECLARED = json.loads(tabmill._native.parameters())
USER_KEYED = (".target_deciles", "params", "history", "read_as", "importance")
# Users receive these objects and never construct them, so their signatures are not promised.
RETURNED_TYPES = (
    tabmill.Binning,
    tabmill.Evaluation,
    tabmill.Explanation,
    tabmill.Model,
    tabmill.Round,
)


def parameters(name, function):
    """The default of a family's parameter may be tuned again, and is left out."""
    yield name
    if function in RETURNED_TYPES:
        return
    family = getattr(function, "_family", None)
    tuned = {declared["name"] for declared in DECLARED if declared["family"] == family}
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = f"{place}: " if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        default = ... if parameter.name in tuned else parameter.default
        yield f"{name}({where}{parameter.replace(annotation=parameter.empty, default=default)})"


def python():
    for module in (
        tabmill,
        tabmill.kernels,
        tabmill.dask,
        tabmill.mlflow,
        tabmill.polars,
        tabmill.spark,
    ):
        for name in dir(tabmill) if module is tabmill else module.__all__:
            path, item = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(item) and issubclass(item, BaseException):
                yield from (f"{path} is {base.__name__}" for base in item.__mro__[1:-2])
                continue
            yield from parameters(path, item) if callable(item) else [path]
            for base in reversed(getattr(item, "__mro__", [])):
                members = vars(base) if base.__module__.startswith("tabmill") else []
                # scikit-learn makes the methods that request metadata.
                public = [key for key in members if not re.match(r"_|set_\w+_request", key)]
                for attribute in public:
                    member = getattr(item, attribute)
                    if callable(member):
                        yield from parameters(f"{path}.{attribute}", member)
                    else:
                        yield f"{path}.{attribute}"
    yield from (f"params {declared['family']}.{declared['name']}" for declared in DECLARED)
    yield from attributes()


def attributes():
    """Those that only an instance has."""
    X = np.random.default_rng(0).random((60, 2))
    estimators = [
        tabmill.BoostClassifier(n_estimators=2).fit(
            pd.DataFrame(X, None, ["a", "b"]), X[:, 0] > 0.5
        ),
        tabmill.GPRegressor().fit(X, X[:, 0]),
    ]
    for item in [*estimators, estimators[0].model_.explain(), tabmill.Round("", 0, 0, "", {})]:
        names = set(vars(item)) - set(getattr(item, "get_params", dict)())
        yield from (f"tabmill.{type(item).__name__}.{name}" for name in names if name[0] != "_")


def run(*arguments, folder=None):
    command = [sys.executable, "-m", "tabmill", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def flags():
    listed = run("--help").partition("Commands:")[2].partition("\n\n")[0]
    for command in set(re.findall(r"^  (\w+)", listed, re.MULTILINE)) - {"help"}:
        found = re.findall(r"^ {2,6}(?:(-\w), )?(--[\w-]+)", run(command, "-h"), re.MULTILINE)
        yield from (f"{command} {flag}" for both in found for flag in both if flag)


def keys(value, path):
    """The paths of a JSON value's keys. Mappings whose keys are the user's names are skipped."""
    if isinstance(value, list):
        for item in value:
            yield from keys(item, f"{path}[]")
    elif isinstance(value, dict) and not path.endswith(USER_KEYED):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from keys(item, f"{path}.{key}")


def outputs():
    table, fit = HERE / "train.csv", "--target paid --drop grade"
    commands = [
        f"fit TABLE {fit} --models boost --set boost.n_estimators=3",
        "inspect train.tabmill",
        "inspect TABLE",
        "predict train.tabmill TABLE",
        "predict train.tabmill TABLE -o out.csv",
        "evaluate train.tabmill TABLE",
        "explain train.tabmill",
        f"check TABLE {fit}",
        "check TABLE --model train.tabmill",
        "report train.tabmill",
        f"fit TABLE {fit} --models scorecard --exportable -o card.tabmill",
        "export card.tabmill -o out.onnx",
        "explain card.tabmill",
        "fit TABLE --target size --models gp -o gp.tabmill",
    ]
    # A GPU has crossovers, whose keys would come and go with the hardware.
    yield from (f"devices: [].{key}" for key in json.loads(run("devices", "--json"))[0])
    with tempfile.TemporaryDirectory() as folder:
        for command in commands:
            words = [table if word == "TABLE" else word for word in command.split()]
            # The record has the key of an identifier that `predict` repeats.
            words += ["--role", "remark=id"] if command == commands[0] else []
            yield from keys(json.loads(run(*words, "--json", folder=folder)), f"{command}: ")


def shown(block):
    """The items of a block that rustfmt has laid out, unless they are hidden."""
    block = re.sub(r"^ *//.*\n", "", block, flags=re.MULTILINE)
    block = re.sub(r"(?<!\])\n(?= {8}|    [)}]|    where)", " ", block)
    for attributes, item in re.findall(r"^((?:    #.*\n)*)    ([^#\n]+)$", block, re.MULTILINE):
        if "doc(hidden)" not in attributes:
            yield item


def tidy(item):
    """A function is cut at its body."""
    item = re.split(r" \{|;$", item)[0] if "fn " in item else item
    return re.sub(r"\( ", "(", re.sub(r",? \)", ")", " ".join(item.split()))).rstrip(",")


def rust():
    exports = re.findall(
        r"^pub use (\w+)[\w:]*::\{?([\w, \n]+)\}?;",
        (CRATES / "tabmill/src/lib.rs").read_text(),
        re.MULTILINE,
    )
    for home, names in exports:
        crate = home.removeprefix("tabmill_") if home.startswith("tabmill_") else "tabmill"
        # The back ends define another type that is called `Device`.
        paths = (
            path
            for path in (CRATES / crate).rglob("*.rs")
            if not {"cuda", "webgpu"} & {path.stem, path.parent.name}
        )
        source = "".join(path.read_text() for path in paths)
        for name in re.findall(r"\w+", names):
            yield name
            if function := re.search(rf"^pub fn {name}\b[^{{]*\{{", source, re.MULTILINE):
                yield tidy(function.group())
            start = rf"(?:pub (struct|enum|trait) |impl(?:<[^>]*>)? ){name}\b[^{{;\n]*\{{\n"
            pattern = rf"^(#\[doc\(hidden\)\]\n)?{start}(.*?)^\}}"
            for hidden, kind, block in re.findall(pattern, source, re.MULTILINE | re.DOTALL):
                for item in () if hidden else shown(block):
                    if kind in ("enum", "trait") or item.startswith("pub "):
                        yield f"{name}: {tidy(item)}"


def lines():
    parts = {"python": python, "flag": flags, "json": outputs, "rust": rust}
    return {f"{name} {line}" for name, part in parts.items() for line in part()}


def recorded():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded() | lines())))
