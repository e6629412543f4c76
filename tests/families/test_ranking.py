import lightgbm
import numpy as np
import pandas as pd
import pytest
from conftest import quick_fit
from sklearn.metrics import average_precision_score, ndcg_score

import tabmill
from tabmill import BoostRanker

SIZE = 20


def searches(queries, seed):
    """The last column raises all grades of a query alike, so it says nothing of their order."""
    random = np.random.default_rng(seed)
    query = np.repeat(np.arange(queries), SIZE)
    X = np.column_stack([random.normal(size=(len(query), 5)), random.normal(size=queries)[query]])
    merit = X[:, 0] + X[:, 1] * X[:, 2] + np.abs(X[:, 3]) + X[:, 5] + random.normal(0, 0.5, len(X))
    return X, np.digitize(merit, [1, 2, 3, 4]), query


def ndcg(y, scores):
    gains, scores = (2.0**y - 1).reshape(-1, SIZE), scores.reshape(-1, SIZE)
    return ndcg_score(gains[gains.any(axis=1)], scores[gains.any(axis=1)], k=10)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["lambdamart", "pairwise"])
def test_ranking_is_within_a_band_of_lightgbm(loss):
    (X, y, query), (X_new, y_new, query_new) = searches(400, 0), searches(400, 1)
    theirs = lightgbm.LGBMRanker(verbose=-1, n_jobs=1).fit(X, y, group=[SIZE] * 400).predict(X_new)
    order = np.random.default_rng(0).permutation(len(X))
    ours = BoostRanker(loss=loss).fit(X[order], y[order], query=query[order])
    score = ours.score(X_new, y_new, query_new)
    print(f"{loss}: NDCG {score:.4f}, LightGBM {ndcg(y_new, theirs):.4f}")
    assert score == pytest.approx(ndcg(y_new, ours.predict(X_new)), abs=1e-3)
    assert score > ndcg(y_new, theirs) - 0.01


def test_the_command_ranks_and_scores_each_query(cli):
    X, y, query = searches(60, 0)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, search=[f"q{number}" for number in query])
    table.to_csv(cli.folder / "s.csv", index=False)
    fitted = cli.json("fit", "s.csv", "--target", "y", "--query", "search", "--metric", "ndcg@3")
    assert (fitted["task"], fitted["leaderboard"][0]["metric"]) == ("ranking", "ndcg@3")
    table["score"] = tabmill.load(cli.folder / "s.tabmill").predict(table.drop(columns="search"))
    found = [rows for _, rows in table.groupby("search") if rows.y.any()]
    scores = cli.json("evaluate", "s.tabmill", "s.csv")["scores"]
    precision = np.mean([average_precision_score(rows.y > 0, rows.score) for rows in found])
    ranks = [1 + (rows.score > rows.score[rows.y > 0].max()).sum() for rows in found]
    assert (scores["map"], scores["mrr"]) == pytest.approx(
        (precision, np.mean(1 / np.array(ranks))), abs=2e-3
    )


def test_a_tie_is_not_broken_by_the_order_of_the_rows():
    table = pd.DataFrame({"x": 0.0, "y": np.tile([1] + [0] * 19, 200), "q": np.arange(4000) // 20})
    assert quick_fit(table, query="q").evaluate(table)["mrr"] < 0.25


def test_an_evaluation_set_has_separate_queries_and_single_rows_are_refused():
    X, y, query = searches(50, 0)
    ranker = BoostRanker(n_estimators=9).fit(X, y, query=query, eval_set=[searches(50, 1)])
    assert len(ranker.evals_result_["valid_0"]["ndcg@10"]) == 9
    with pytest.raises(tabmill.DataError, match="no query has two rows"):
        BoostRanker().fit(X, y, query=np.arange(len(X)))


def test_a_negative_relevance_is_refused():
    table = {"x": [1.0, 2.0, 3.0, 4.0], "search": [0, 0, 1, 1], "y": [1, -1, 0, 2]}
    with pytest.raises(tabmill.DataError, match=r"row 2: .* a relevance of 0 or more"):
        tabmill.fit(table, "y", query="search", models="boost")
