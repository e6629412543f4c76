"""Each family and an ensemble, with parameters that make them train quickly."""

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
# The families that take any task. A scorecard takes only two classes.
GENERAL = [family for family in FAMILIES if family != "scorecard"]


def fit(family, data, target="y", **options):
    names = ["boost", "mlp", "glm"] if family == "ensemble" else [family]
    search = {"effort": "fast", "cv": 2} if family == "ensemble" else {}
    params = {name: SMALL[name] for name in names}
    return tabmill.fit(data, target, models=names, params=params, **search | options)
