"""Evaluates printed rules by the grammar in the manual, with no help from the engine."""

import itertools
import json
import re

import numpy as np
import pandas as pd

NAME = r"`(?:[^`]|``)*`|CONTRAST\(\S+\)|x\[[^]]*\]|\w+"
VALUE = r'"(?:[^"\\]|\\.)*"|[-\d.e]+'
TEST = re.compile(
    rf"({NAME}) (IS NOT MISSING|IS MISSING|is yes|is no|HAS BIT|LACKS BIT|HAS|LACKS|>|<=|=|!=)"
    rf"(?: ({VALUE}))?"
)


def _holds(cells, sign, value):
    if sign.startswith("IS"):
        return np.asarray(pd.isna(cells)) != ("NOT" in sign)
    if sign.startswith("is"):
        return np.asarray(cells == (sign == "is yes"))
    value = json.loads(value)
    if sign.endswith("BIT"):
        return (np.asarray(cells, int) >> value & 1 == 1) == (sign == "HAS BIT")
    if sign in ("HAS", "LACKS"):
        found = [value in re.findall(r"[^\W_]+", text.lower()) for text in cells.fillna("")]
        return np.array(found) == (sign == "HAS")
    compare = {">": "__gt__", "<=": "__le__", "=": "__eq__", "!=": "__ne__"}[sign]
    return np.asarray(getattr(cells, compare)(value))


def _strength(rule, tolerance, cells_of):
    results = []

    def replaced(match):
        results.append(_holds(cells_of(match[1]), match[2], match[3]))
        return f"r[{len(results) - 1}]"

    code = TEST.sub(replaced, rule).replace("AND", "&").replace("OR", "|").replace("NOT ", "~")
    if code.startswith("MOST OF"):
        parts = eval(f"[{code[9:-1].replace(';', ',')}]", {"r": results})
        return np.maximum(tolerance - sum(1 - part.astype(int) for part in parts), 0)
    return eval(code, {"r": results}).astype(int)


def strength(term, X, patch=None):
    """For each row, how many times the weight of a term counts."""
    rule, tolerance = term["rule"], term.get("tolerance", 1)
    if not rule.startswith("AT SOME"):
        unquoted = {f"`{name.replace('`', '``')}`": name for name in X}
        return _strength(rule, tolerance, lambda name: X[unquoted.get(name, name)])
    starts = [
        range(side - patch_side + 1) for side, patch_side in zip(X.shape[1:], patch, strict=False)
    ]
    places = dict(zip("ijk", np.array(list(itertools.product(*starts))).T, strict=False))

    def cells_of(name):
        if name in places:
            return np.tile(places[name], (len(X), 1))
        return eval(name.replace("x[", "x[:, "), {"x": X, **places})

    return _strength(rule.partition(": ")[2], tolerance, cells_of).max(axis=1)


def votes(model, X, patch=None):
    names = model.outputs if model.classes is None else [str(label) for label in model.classes]
    sums = np.zeros((len(X), len(names)), int)
    for term in model.explain().terms:
        sums[:, names.index(term["output"])] += term["weight"] * strength(term, X, patch)
    return sums
