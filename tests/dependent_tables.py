"""Synthetic tables of time and entities, and a quick search."""

import numpy as np
import pandas as pd

import tabmill

BOOSTER = {"boost.n_estimators": 60, "boost.learning_rate": 0.2}


def search(data, target="y", **options):
    return tabmill.fit(data, target, **{"effort": "fast", "params": BOOSTER} | options)


def growing(days=500, seed=0):
    """Three shops whose sales grow, with a weekly cycle and noise of standard deviation 2."""
    random = np.random.default_rng(seed)
    step, shop = np.divmod(np.arange(3 * days), 3)
    frame = pd.DataFrame(
        {
            "shop": np.array(["a", "b", "c"])[shop],
            "day": pd.Timestamp("2023-01-02") + pd.to_timedelta(step, "D"),
            "x": random.normal(size=len(step)),
        }
    )
    level = 50 + 40 * shop + 0.1 * step + 8 * (step % 7 > 4) + 3 * frame.x
    return frame.assign(y=level + random.normal(0, 2, len(step)))


def visits(customers=150, first=0, seed=0):
    """Six rows of each customer, whose own effect has standard deviation 2 beside noise of 0.5."""
    random = np.random.default_rng(seed)
    number = np.repeat(np.arange(customers), 6)
    frame = pd.DataFrame(
        {
            "who": first + number,
            "region": random.choice(list("NESW"), len(number)),
            "x": random.normal(size=len(number)),
        }
    )
    effect = random.normal(0, 2, customers)[number] + 3 * (frame.region == "N") + 2 * frame.x
    return frame.assign(y=effect + random.normal(0, 0.5, len(number)))


def covered(model, frame, level=0.9):
    return frame.y.between(*model.predict_interval(frame, level).T).mean()
