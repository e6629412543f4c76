"""What the command says of itself."""

import re
import shlex
import shutil
import subprocess

import pytest
from conftest import ROOT
from imported_models import TARGETS, lightgbm
from servers import serving


@pytest.mark.slow
def test_every_command_has_examples_and_they_run(cli, frame):
    for name in ("customers.csv", "new.csv"):
        frame.rename(columns={"y": "churn"}).dropna().to_csv(cli.folder / name, index=False)
    shutil.copy(ROOT / "examples" / "sales.csv", cli.folder)
    lightgbm(y=TARGETS["flag"], objective="binary").save_model(cli.folder / "lightgbm.txt")
    listed = cli("--help").stdout.partition("Commands:")[2].partition("\n\n")[0]
    commands = re.findall(r"^  (\w+)", listed, re.MULTILINE)[:-1]
    assert "completions" in commands
    for command in commands:
        examples = cli(command, "--help").stdout.partition("Examples:\n")[2].splitlines()
        assert examples, command
        for line in examples:
            arguments = shlex.split(line.partition(" >")[0])[1:]
            if command == "serve":
                with serving(*arguments[1:], folder=cli.folder) as server:
                    assert server.get("/health").status == 200
            else:
                cli(*arguments)


@pytest.mark.parametrize(
    ("words", "completed"), [("tabmill pre", "predict"), ("tabmill fit --time", "--time-limit")]
)
def test_bash_completes_commands_and_flags(cli, words, completed):
    *_, before, last = words.split()
    script = (
        cli("completions", "bash").stdout
        + f"""
        COMP_WORDS=({words}); COMP_CWORD={words.count(" ")}
        _tabmill tabmill {last} {before}; echo ${{COMPREPLY[@]}}
    """
    )
    done = subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [completed]
