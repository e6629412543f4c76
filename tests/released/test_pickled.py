"""What a released version pickled loads, and predicts what it did."""

import json
import pickle
import pickletools

import numpy as np
import pytest
from pickled import LEVELS, NAMES, path_of, result, with_multiindex
from stored import NEW, TRAIN

import tabmill
from tabmill._pickle_paths import _PICKLED_CLASSES

# These sum floats in an order that depends on the processor.
TOLERANCES = {"GPRegressor": 1e-6, "MLPRegressor": 1e-4}


def load(name):
    return pickle.loads(path_of(name).read_bytes())


@pytest.mark.parametrize("name", NAMES)
def test_a_pickle_loads_and_predicts_what_it_did(name):
    loaded = load(name)
    assert type(loaded) is getattr(tabmill, name.partition("-")[0])
    expected = json.loads(path_of(name).with_suffix(".json").read_text())
    if isinstance(expected, str):
        assert result(name, loaded) == expected
    else:
        tolerance = TOLERANCES.get(name, 1e-12)
        np.testing.assert_allclose(result(name, loaded), expected, tolerance, tolerance)


def test_the_pickles_name_every_module_that_has_moved():
    operations = (pickletools.genops(path_of(name).read_bytes()) for name in NAMES)
    arguments = {argument for opcodes in operations for _, argument, _ in opcodes}
    assert _PICKLED_CLASSES.keys() <= arguments


def test_a_model_with_printed_tuples_as_names_takes_its_frame_everywhere():
    model = load("Model-multiindex")
    names = ["('box', 'size')", "('box', 2024)"]
    assert model.binning.feature_names == names
    frame = with_multiindex(NEW)
    flat = frame.set_axis([*names, model.target], axis=1)
    assert model.predict(frame.iloc[0]) == model.predict(flat)[0]
    assert model.evaluate(frame) == model.evaluate(flat)
    np.testing.assert_array_equal(model.binning.transform(frame), model.binning.transform(flat))
    np.testing.assert_equal(
        model.partial_dependence(frame, LEVELS["size"]), model.partial_dependence(flat, names[0])
    )
    params = {"boost.n_estimators": 2, "boost.early_stopping": False}
    continued = tabmill.fit(with_multiindex(TRAIN), valid=frame, init_model=model, params=params)
    assert (continued.binning.feature_names, continued.rounds) == (names, model.rounds + 2)
