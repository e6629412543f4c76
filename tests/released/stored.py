"""Small stored models, and what they gave when they were made. The tables are synthetic.

Run this file to add those that are missing. One that is there must never be made again: it stands
for the files that users have.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import tabmill

HERE = Path(__file__).parent
MODELS = HERE / "models"
TRAIN, NEW = (pd.read_csv(HERE / name, parse_dates=["day"]) for name in ("train.csv", "new.csv"))
NUMBERS = ["size", "count"]
PLAIN = [*NUMBERS, "gappy", "kind", "shop"]
ALL = [*PLAIN, "day", "remark"]
TREES = {"n_estimators": 4, "max_depth": 3}
MACHINE = {"n_clauses": 6, "epochs": 3}
PROCESS = {"max_iter": 3}
SEARCH = {
    "models": "boost,forest,mlp,glm",
    "effort": "fast",
    "cv": 2,
    "params": {"boost": TREES, "forest": TREES, "mlp": {"width": 4, "epochs": 30, "n_pieces": 3}},
}

ROUTED = {"models": "boost,glm", "effort": "fast", "params": {"boost": TREES}}


def job(family, target, columns=PLAIN, params=None, **options):
    return target, columns, {"models": family, "params": {family: params or {}}} | options


JOBS = {
    "boost-classes": job(
        "boost", "grade", [*PLAIN, "day"], TREES | {"categorical": "statistics", "max_bins": 300}
    ),
    "boost-threshold": job("boost", "paid", params=TREES | {"growth": "leafwise"}, metric="f1"),
    "boost-quantiles": job("boost", "amount", params=TREES, quantiles=[0.1, 0.9]),
    "boost-exposure": job(
        "boost", "claims", [*PLAIN, "years"], TREES, loss="poisson", exposure="years"
    ),
    "boost-cox": job("boost", "amount", [*PLAIN, "ended"], TREES, event="ended"),
    "boost-aft": job("boost", "amount", [*PLAIN, "ended"], TREES, event="ended", loss="aft"),
    "boost-ranking": job("boost", "claims", params=TREES, query="shop"),
    "forest": job("forest", "grade", params=TREES),
    "gp-cholesky": job("gp", "amount", params=PROCESS | {"mean": "linear"}),
    "gp-cg": job("gp", "amount", NUMBERS, PROCESS | {"solver": "cg", "kernel": "rbf + linear"}),
    "gp-sparse": job("gp", "grade", params=PROCESS | {"solver": "sparse", "n_inducing": 8}),
    "gp-ski": job("gp", "amount", NUMBERS, PROCESS | {"solver": "ski", "grid_size": 8}),
    "tsetlin": job("tsetlin", "grade", ALL, MACHINE | {"n_bits": 4}),
    "tsetlin-image": job(
        "tsetlin",
        "amount",
        [*NUMBERS, "years", "claims"],
        MACHINE | {"input_shape": 4, "patch": 2, "fuzzy_literals": 2},
    ),
    "mlp": job("mlp", "grade", params={"width": 4, "epochs": 5, "n_pieces": 3}),
    "glm": job("glm", "amount", params={"interactions": [["size", "kind"]]}, loss="gamma"),
    "scorecard": job("scorecard", "paid"),
    "rulefit": job("rulefit", "amount", params={"max_terms": 6}),
    "additive": job("additive", "paid", params={"max_bins": 8}),
    "ensemble-classes": ("paid", ALL, SEARCH),
    "ensemble-interval": ("amount", [*PLAIN, "day"], SEARCH),
    "guest": job("lightgbm", "paid", params={"n_estimators": 3}, cv=2),
    "routed": ("amount", [*PLAIN, "day"], ROUTED | {"order_by": "day", "group": "shop"}),
    "routed-forecast": (
        "amount",
        ["kind", "day", "size"],
        ROUTED | {"series": "kind", "horizon": 3},
    ),
}
SNAPSHOTS = {
    "boost": job("boost", "paid", params=TREES),
    "boost-dates-and-text": job("boost", "paid", ALL, TREES),
    "boost-time-limit": job("boost", "paid", ALL, TREES, time_limit="1h"),
    "search": ("paid", PLAIN, SEARCH),
}


def fit(target, columns, options, **more):
    # The errors of a search get a separate model only from 200 rows.
    table = (
        pd.concat([TRAIN, TRAIN.assign(size=TRAIN["size"] + 0.3)]) if "effort" in options else TRAIN
    )
    if "order_by" in options:
        table = table.assign(amount=table.amount * (1 + table.day.dt.day_of_year / 60))
    if "horizon" in options:
        table = table.dropna(subset="kind").reset_index(drop=True)
        steps = table.groupby("kind").cumcount(ascending=False)
        days = pd.Timestamp("2024-12-05") - pd.to_timedelta(steps, "D")
        table = table.assign(day=days, amount=table.amount + table["size"] + 2 * (steps % 7 == 0))
    return tabmill.fit(table[[*columns, target]], target, **options, **more)


def imported(path):
    import lightgbm

    table = TRAIN[PLAIN].astype({"kind": "category", "shop": "category"})
    parameters = {"objective": "binary", "zero_as_missing": True, "verbose": -1, "num_leaves": 6}
    parameters |= {"min_data_in_leaf": 3, "min_data_per_group": 3}
    booster = lightgbm.train(parameters, lightgbm.Dataset(table, TRAIN.paid == "yes"), 4)
    with tempfile.TemporaryDirectory() as folder:
        booster.save_model(text := Path(folder) / "model.txt")
        command = [Path(sys.executable).with_name("tabmill"), "import", text, "-o", path]
        subprocess.run([*command, "--target", "paid", "--classes", "no,yes"], check=True)


def results(model):
    """All that the model can say of the new rows, by the name of the method."""
    calls = {
        "predict": model.predict,
        "predict_raw": model.predict_raw,
        "predict_proba": model.predict_proba,
        "predict_interval": lambda X: model.predict_interval(X, 0.8),
        "predict_set": lambda X: model.predict_set(X, 0.8),
        "predict_survival": lambda X: model.predict_survival(X, [0.5, 2]),
        "predict_points": model.predict_points,
        "forecast": lambda _: model.forecast().iloc[:, -3:],
        "explain": lambda X: model.explain(X[:2]).values,
    }
    found = {}
    for name, call in calls.items():
        try:
            found[name] = np.asarray(call(NEW)).tolist()
        except tabmill.ParameterError:
            continue
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", tabmill.TabmillWarning)
    for name, arguments in [*JOBS.items(), ("imported", None)]:
        if not (path := MODELS / f"{name}.tabmill").exists():
            if arguments:
                fit(*arguments).save(path)
            else:
                imported(path)
            model = tabmill.load(path)
            record = {"fingerprint": model.fingerprint, "results": results(model)}
            path.with_suffix(".json").write_text(json.dumps(record) + "\n")
    for name, arguments in SNAPSHOTS.items():
        if not (folder := HERE / "snapshots" / name).exists():
            folder.mkdir(parents=True)
            fit(*arguments, checkpoint=folder)
