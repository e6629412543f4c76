"""Each family and an ensemble, at a size that trains in a blink."""

import tabmill

SMALL = {
    "boost": {"n_estimators": 12, "learning_rate": 0.3},
    "forest": {"n_estimators": 8},
    "gp": {"max_iter": 3},
    "tsetlin": {"n_clauses": 20, "epochs": 4},
    "mlp": {"width": 16, "epochs": 8, "learning_rate": 0.02},
    "glm": {},
    "scorecard": {},
    "rulefit": {"max_terms": 10},
    "additive": {"max_bins": 16},
}
FAMILIES = [*SMALL, "ensemble"]
# A scorecard has two classes.
GENERAL = [own for own in FAMILIES if own != "scorecard"]


def fit(family, data, target="y", **options):
    names = ["boost", "mlp", "glm"] if family == "ensemble" else [family]
    search = {"effort": "fast", "cv": 2} if family == "ensemble" else {}
    params = {name: SMALL[name] for name in names}
    return tabmill.fit(data, target, models=names, params=params, **search | options)
