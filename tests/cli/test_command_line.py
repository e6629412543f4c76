import io
import os
import pty
import subprocess

import numpy as np
import pandas as pd
import pytest
from conftest import COMMAND, PENGUINS, customers

import tabmill

FIT = ("fit", "train.csv", "--target", "y")


def table(done):
    return pd.read_csv(io.BytesIO(done.stdout.encode()), engine="pyarrow")


def test_fit_prints_a_score_and_saves_under_the_tables_name(cli):
    done = cli("fit", PENGUINS, "--target", "species", "--verbose")
    assert "log_loss" in done.stdout
    assert "Scored on 344 rows" in done.stdout
    assert done.stderr.count("plan: boost on cpu") == 1
    assert tabmill.load(cli.folder / "penguins.tabmill").leaderboard[0]["scores"]["accuracy"] > 0.93


def test_predictions_have_kept_columns_then_the_class_then_probabilities(cli, frame):
    cli(*FIT)
    predicted = table(cli("predict", "train.tabmill", "train.csv", "--keep", "age"))
    assert list(predicted) == ["age", "prediction", "p_no", "p_yes"]
    model = tabmill.load(cli.folder / "train.tabmill")
    assert (predicted[["p_no", "p_yes"]].to_numpy() == model.predict_proba(frame)).all()
    assert (predicted.prediction == model.predict(frame)).all()
    assert (predicted.age == frame.age).all()


def test_every_output_format_holds_the_same_table(cli):
    cli(*FIT)
    arguments = ("predict", "train.tabmill", "train.csv")
    expected = table(cli(*arguments))
    assert cli.json(*arguments, "-o", "out.parquet")["rows"] == 600
    cli(*arguments, "-o", "out.csv")
    assert (cli.folder / "out.csv").read_text() == cli(*arguments).stdout
    pd.testing.assert_frame_equal(pd.read_parquet(cli.folder / "out.parquet"), expected)
    pd.testing.assert_frame_equal(pd.DataFrame(cli.json(*arguments)), expected)


def test_the_command_and_python_give_one_model(cli, frame):
    flags = ("--seed", 3, "--drop", "spend", "--set", "boost.max_depth=2", "--models", "boost")
    ours = tabmill.fit(
        frame, "y", random_state=3, drop="spend", params={"boost.max_depth": 2}, models="boost"
    )
    assert cli.json(*FIT, *flags, "--effort", "fast")["fingerprint"] == ours.fingerprint


def test_flags_override_a_configuration_file(cli):
    config = 'target = "y"\nseed = 1\n[boost]\nmax_depth = 2\ngrowth = "depthwise"\n'
    (cli.folder / "run.toml").write_text(config)
    fitted = cli.json("fit", "train.csv", "--config", "run.toml", "--set", "boost.max_depth=3")
    params = fitted["leaderboard"][0]["params"]
    assert (fitted["seed"], params["max_depth"], params["growth"]) == (1, 3, "depthwise")


def test_a_validation_table_gives_the_score_that_evaluate_gives(cli):
    customers(300, seed=1).to_csv(cli.folder / "valid.csv", index=False)
    entry = cli.json(*FIT, "--valid", "valid.csv")["leaderboard"][0]
    assert "300 rows of the validation table" in entry["scored_on"]
    scores = cli.json("evaluate", "train.tabmill", "valid.csv")["scores"]
    assert scores.items() >= entry["scores"].items()
    only = cli.json("evaluate", "train.tabmill", "valid.csv", "--metric", "roc_auc")["scores"]
    assert list(only) == ["roc_auc"]


def test_inspect_distinguishes_models_from_tables_by_content(cli):
    cli(*FIT, "-o", "model.bin")
    assert {"fingerprint", "schema", "plan", "notes"} <= set(cli.json("inspect", "model.bin"))
    assert "fingerprint: " in cli("inspect", "model.bin").stdout
    described = cli.json("inspect", "train.csv", "--role", "age=categorical")
    roles = [column["role"] for column in described["schema"]["columns"]]
    assert (described["rows"], roles) == (600, ["categorical", "numeric", "categorical", "numeric"])


def test_standard_input_serves_as_a_table(cli):
    text = (cli.folder / "train.csv").read_text()
    piped = cli.json("fit", "-", "--target", "y", input=text)
    assert (piped["output"], piped["fingerprint"]) == (
        "model.tabmill",
        cli.json(*FIT)["fingerprint"],
    )
    assert len(table(cli("predict", "model.tabmill", "-", input=text))) == 600


def test_rows_without_a_target_are_counted_in_a_note_unless_quiet(cli, frame):
    frame.assign(y=frame.y.mask(frame.index < 7)).to_csv(cli.folder / "train.csv", index=False)
    assert "note: left out 7 rows with no target" in cli(*FIT).stderr
    assert cli(*FIT, "--quiet").stderr == ""


def test_identifiers_are_not_learned_from_but_come_back_as_they_were(cli, frame):
    ids = [f"{row:05}" for row in range(len(frame))]
    frame.assign(id=ids).to_csv(cli.folder / "ids.csv", index=False)
    fitted = cli.json("fit", "ids.csv", "--target", "y")
    assert fitted["fingerprint"] == cli.json(*FIT)["fingerprint"]
    assert [note["code"] for note in fitted["notes"]] == ["identifier"]
    assert cli("predict", "ids.tabmill", "ids.csv").stdout.splitlines()[8].startswith("00007,")
    assert "id" not in table(cli("predict", "ids.tabmill", "train.csv"))


def test_labels_keep_their_spelling_and_stay_text_in_a_spreadsheet(cli, frame):
    for yes, no, written in [("TRUE", "FALSE", "TRUE"), ("=1+1", "no", "'=1+1")]:
        frame.assign(y=np.where(frame.y == "yes", yes, no)).to_csv(
            cli.folder / "t.csv", index=False
        )
        cli("fit", "t.csv", "--target", "y")
        for flags, expected in [((), written), (("--no-escape",), yes)]:
            header, *lines = cli("predict", "t.tabmill", "t.csv", *flags).stdout.splitlines()
            assert f"p_{yes}" in header.split(",")
            assert {line.split(",")[0] for line in lines} == {expected, no}


def test_strict_names_the_column_and_the_unseen_level(cli):
    cli(*FIT)
    new = "age,spend,plan\n30,1,a\n30,1,gold\n"
    assert "1 row" in cli("predict", "train.tabmill", "-", input=new).stderr
    error = cli("predict", "train.tabmill", "-", "--strict", input=new, status=2).stderr
    assert 'column "plan", row 2: the level "gold"' in error


BAD_FITS = [
    (None, ("--target", "plann"), 'no column "plann". Did you mean "plan"?'),
    ("x,y\n1,a\n2,a\n", (), "only one class"),
    ("x,y\n", (), "no rows"),
    ("", (), "empty"),
    ("x,y\n1,\n2,\n", (), "has no values"),
    ("y\na\nb\n", (), "no column to learn from"),
    ("x,x,y\n1,1,a\n2,2,b\n", (), 'more than one column is called "x"'),
    ("x,y\n1,a\n\n2,b,3\n", (), "line 4 has 3 cells"),
    ('x,y\n1,a\n2,"b\n3,a\n', (), "line 3 opens a quote"),
    ("x,w,y\n1,1,a\n2,-1,b\n", ("--weight", "w"), 'column "w", row 2'),
    ("x,y\n1,2\n2,inf\n", ("--task", "regression"), 'column "y", row 2'),
    ("x,y\n1,a\n2,b\n3,c\n", ("--task", "binary"), "3 classes"),
    (None, ("--set", "boost.max_dept=3"), 'Did you mean "max_depth"?'),
    (None, ("--set", "max_depth=3"), 'Did you mean "boost.max_depth"?'),
    (None, ("--set", "boost.learning_rate=-1"), "is -1, but must be a number above 0"),
    (None, ("--models", "boots"), 'Did you mean "boost"?'),
    (None, ("--drop", "agee"), 'Did you mean "age"?'),
    (None, ("--drop", "y"), "as the target"),
    (None, ("--threads", "0"), "from 1 to"),
    (None, ("--device", "tpu"), "Choose cpu, auto"),
    (None, ("--valid", "absent.csv"), "cannot read absent.csv"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("content", "flags", "message"), BAD_FITS)
def test_bad_input_gets_one_message_and_leaves_the_model_file(cli, content, flags, message):
    (cli.folder / "train.tabmill").write_bytes(b"earlier")
    if content is not None:
        (cli.folder / "train.csv").write_text(content)
    target = () if "--target" in flags else ("--target", "y")
    done = cli("fit", "train.csv", *target, *flags, status=2)
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)
    assert message in done.stderr
    assert (cli.folder / "train.tabmill").read_bytes() == b"earlier"
    assert sorted(os.listdir(cli.folder)) == ["train.csv", "train.tabmill"]


def test_a_bad_output_is_refused_before_training(cli):
    assert "also an input" in cli(*FIT, "-o", "./train.csv", status=2).stderr
    assert cli(*FIT, "-o", "absent/m.tabmill", status=2).stderr.startswith("error: cannot write")


def test_a_damaged_model_is_refused_and_never_tried_as_a_table(cli):
    (cli.folder / "bad.tabmill").write_text("x,y\n1,2\n")
    for arguments in [("inspect",), ("predict", "train.csv"), ("evaluate", "train.csv")]:
        assert "damaged" in cli(arguments[0], "bad.tabmill", *arguments[1:], status=2).stderr
    assert "is a model" in cli("fit", "bad.tabmill", "--target", "y", "-o", "m", status=2).stderr


def test_a_gpu_request_is_refused_before_the_data_is_read(cli):
    arguments = ("fit", "absent.csv", "--target", "y")
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert "device cuda:0" in cli(*arguments, "--device", "cuda:0", status=3, env=hidden).stderr
    assert (
        "TABMILL_DEVICE"
        in cli(*arguments, status=3, env=hidden | {"TABMILL_DEVICE": "cuda"}).stderr
    )


def test_a_reader_that_stops_early_is_no_error(cli):
    cli(*FIT)
    customers(50_000).to_csv(cli.folder / "many.csv", index=False)
    script = f"set -o pipefail; '{COMMAND}' predict train.tabmill many.csv | head -1"
    done = subprocess.run(["bash", "-c", script], cwd=cli.folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_terminal_gets_a_progress_bar(cli):
    screen, terminal = pty.openpty()
    settings = ("--set", "boost.early_stopping=false", "--set", "boost.n_estimators=1000000")
    command = [COMMAND, *FIT, "--models=boost", *settings]
    with subprocess.Popen(command, cwd=cli.folder, stderr=terminal, env={"TERM": "xterm"}) as run:
        os.close(terminal)
        shown = b""
        while b"of at most 1000000" not in shown:
            shown += os.read(screen, 4096)
        run.kill()
    os.close(screen)
    assert b"training" in shown


def test_a_default_fit_prints_a_few_lines_with_the_score_of_a_constant(cli, frame):
    done = cli("fit", "train.csv", "--target", "y")
    lines = done.stdout.splitlines()
    assert (done.stderr, len(lines)) == ("", 10)
    assert lines[0] == "Data:   600 rows and 3 features from train.csv"
    rate = (frame.y == "yes").mean()
    entropy = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    [baseline] = [line.split()[2:] for line in lines if line.startswith("constant baseline")]
    assert list(map(float, baseline)) == pytest.approx([entropy, max(rate, 1 - rate), 0.5], 0.01)


def test_identifiers_and_kept_columns_come_with_held_out_predictions_and_contributions(cli, frame):
    frame["customer_id"] = [f"{number:05}" for number in range(600)]
    frame["branch"] = "007"
    frame.loc[3, "y"] = None
    frame.to_csv(cli.folder / "t.csv", index=False)
    options = ["t.csv", "--target=y", "--drop=branch", "--cv=2"]
    plain = cli.json("fit", *options)
    kept = cli.json("fit", *options, "--oof=oof.csv", "--keep=branch", "--keep=y")
    assert kept["fingerprint"] == plain["fingerprint"]
    cli("explain", "t.tabmill", "t.csv", "--keep=branch", "--keep=y", "-o", "why.csv")
    for name in ("oof.csv", "why.csv"):
        written = pd.read_csv(cli.folder / name, dtype=str)
        for column in ("customer_id", "branch", "y"):
            assert written[column].fillna("").tolist() == frame[column].fillna("").tolist()
    assert "brunch" in cli("fit", *options, "--oof=oof.csv", "--keep=brunch", status=2).stderr
