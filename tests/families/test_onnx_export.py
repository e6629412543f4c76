"""onnxruntime gives what `predict` gives."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from conftest import ROOT, customers
from numpy.testing import assert_allclose, assert_array_equal

import tabmill

pytestmark = pytest.mark.filterwarnings("ignore::tabmill.TabmillWarning")
PENGUINS = pd.read_csv(ROOT / "examples" / "penguins.csv")
SMALL = {
    "boost": {"n_estimators": 40, "learning_rate": 0.2},
    "forest": {"n_estimators": 10},
    "mlp": {"epochs": 6, "width": 16},
}


def fit(data, target, models, **options):
    params = {name: SMALL[name] for name in models.split(",") if name in SMALL}
    return tabmill.fit(data, target, models=models, **{"params": params} | options)


def served(model, frame, path):
    model.export(path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)

    def cells(port):
        if port.type == "tensor(string)":
            return frame[[port.name]].fillna("").astype(str).to_numpy(object)
        return frame[[port.name]].to_numpy(float)

    values = session.run(None, {port.name: cells(port) for port in session.get_inputs()})
    return {port.name: value for port, value in zip(session.get_outputs(), values, strict=True)}


def check(model, frame, folder):
    found, expected = served(model, frame, folder / "model.onnx"), model.predict(frame)
    if "probabilities" in found:
        assert_allclose(found["probabilities"], model.predict_proba(frame), rtol=1e-5)
        assert_array_equal(found["prediction"].reshape(expected.shape), expected)
    else:
        assert_allclose(found["prediction"].reshape(expected.shape), expected, 1e-5, 1e-6)


def awkward(frame):
    """Rows with missing values, new levels, infinities, and numbers at every likely threshold."""
    random = np.random.default_rng(0)
    new = frame.sample(3000, replace=True, random_state=0).reset_index(drop=True)
    for name in frame.columns:
        if pd.api.types.is_numeric_dtype(frame[name]):
            values = np.unique(frame[name].dropna()).astype(float)
            edges = np.r_[values, values[:-1] / 2 + values[1:] / 2]
            odd = np.r_[edges, np.nextafter(edges, np.inf), [np.nan, np.inf, -np.inf] * 9]
        else:
            odd = np.array([None, "unheard of"])
        new[name] = new[name].where(random.random(3000) < 0.6, random.choice(odd, 3000))
    return new


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sex", "species", "body_mass_g"])
@pytest.mark.parametrize(
    "models", ["boost", "forest", "mlp", "glm", "rulefit", "additive", "boost,forest,mlp,glm"]
)
def test_every_family_and_task_on_a_real_table(tmp_path, models, target):
    check(fit(PENGUINS, target, models), awkward(PENGUINS), tmp_path)


def test_a_scorecard_and_products_of_columns(tmp_path):
    check(fit(PENGUINS, "sex", "scorecard"), awkward(PENGUINS), tmp_path)
    products = [["island", "species"], ["year", "bill_depth_mm", "species"]]
    model = fit(PENGUINS, "body_mass_g", "glm", params={"glm.interactions": products})
    check(model, awkward(PENGUINS), tmp_path)


@pytest.mark.parametrize("categorical", ["native", "statistics"])
def test_many_levels_their_pairs_and_generated_features(tmp_path, categorical):
    frame, random = customers(2000), np.random.default_rng(1)
    shop = random.integers(0, 300, 2000)
    frame["shop"], frame["town"] = (
        [f"s{number}" for number in shop],
        [f"t{number % 17}" for number in shop],
    )
    frame["y"] = frame.age / frame.spend.fillna(30).clip(10) + shop % 3 * (frame.plan == "a")
    params = {"boost": SMALL["boost"] | {"categorical": categorical}}
    model = fit(frame, "y", "boost", params=params, effort="balanced", cv=2)
    assert any(term["made_columns"] for term in model.explain().terms)
    check(model, awkward(frame), tmp_path)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("sex", {"positive": "female", "cost": {"female": 4}}),
        ("species", {"cost": {"Chinstrap": 30}}),
        ("year", {"task": "multiclass"}),
        ("heavy", {}),
        (["heavy", "long"], {}),
        (["body_mass_g", "bill_depth_mm"], {}),
        ("body_mass_g", {"quantiles": [0.4, 0.5, 0.6]}),
        ("body_mass_g", {"loss": "gamma", "exposure": "year"}),
        ("bill_depth_mm", {"baseline": "year"}),
    ],
)
def test_decisions_labels_and_links(tmp_path, target, options):
    frame = PENGUINS.dropna().assign(
        heavy=lambda table: table.body_mass_g > 4000, long=lambda table: table.bill_length_mm > 44
    )
    check(fit(frame, target, "boost", **options), frame, tmp_path)


def test_a_wide_network_and_a_constant_model(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((300, 110)) * (random.random((300, 110)) < 0.1))
    frame = frame.add_prefix("x").assign(dense=random.random(300), y=random.random(300) > 0.5)
    check(fit(frame, "y", "mlp"), frame, tmp_path)
    stump = {"boost.min_samples_leaf": 1000}
    check(fit(frame, "y", "boost", params=stump), frame, tmp_path)


def test_odd_names_survive_the_command(cli, frame):
    names = {"age": "mass, kg", "spend": "prediction", "plan": "_7 年齢"}
    frame = frame.rename(columns=names)
    model = fit(frame, "y", "boost")
    model.save(cli.folder / "odd.tabmill")
    assert cli.json("export", "odd.tabmill") == {"output": "odd.onnx"}
    written = onnx.load(cli.folder / "odd.onnx")
    assert [port.name for port in written.graph.input] == list(names.values())
    assert json.loads({prop.key: prop.value for prop in written.metadata_props}["classes"]) == [
        "no",
        "yes",
    ]
    assert_array_equal(
        served(model, frame, cli.folder / "again.onnx")["prediction_"][:, 0], model.predict(frame)
    )


def test_what_cannot_be_exported_is_named_or_refused_at_the_fit(cli):
    birds = cli.folder / "birds.csv"
    PENGUINS[::4].to_csv(birds, index=False)
    job = ["fit", birds, "--target", "sex", "--models"]
    for family, part in [("gp", "process that stores its training rows"), ("tsetlin", "tsetlin")]:
        cli(*job, family, "--set", "tsetlin.epochs=1" if family == "tsetlin" else "gp.max_iter=1")
        refusal = cli("export", "birds.tabmill", status=2).stderr
        assert part in refusal
        assert "--exportable" in refusal
    assert not (cli.folder / "birds.onnx").exists()
    assert "tsetlin cannot be exported" in cli(*job, "tsetlin", "--exportable", status=2).stderr
    keeping_rows = cli(*job, "gp", "--exportable", "--set", "gp.store_rows=true", status=2)
    assert "if it stores its training rows" in keeping_rows.stderr
    cli(*job, "gp", "--exportable", "--set", "gp.max_iter=1")
    cli("export", "birds.tabmill")


def test_an_exportable_model_keeps_its_dates_and_text(cli):
    frame = customers(100).assign(when=pd.date_range("2024", periods=100))
    frame["said"] = [f"row {n} says {plan} today" for n, plan in enumerate(frame.plan)]
    frame.to_csv(cli.folder / "notes.csv", index=False)
    cli("fit", "notes.csv", "--target", "y", "--exportable", "--set", "boost.n_estimators=5")
    cli("export", "notes.tabmill")
    ports = onnxruntime.InferenceSession(cli.folder / "notes.onnx").get_inputs()
    kinds = {port.name: port.type for port in ports}
    assert (kinds["when"], kinds["said"]) == ("tensor(double)", "tensor(int32)")
