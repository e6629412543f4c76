"""Runs the manual's examples. Run this file to renew their output and the pictures.

In a `console` block, a command's output is checked and renewed only if some is written below it.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"```(python|console|toml)\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# Each guide writes a report of its own name. Its picture is the last figure with this title.
PICTURES = {
    "churn": "Cumulative gains",
    "scorecard": "Actual and expected",
    "pricing": "Double lift",
    "forecast": "Actual and predicted over time",
    "large-table": "Learning curves",
}


def output_of(command):
    program, *arguments = shlex.split(command)
    program = Path(sys.executable).with_name(program) if program == "tabmill" else program
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run([program, *arguments], text=True, **streams)
    assert done.returncode == 0, done.stdout
    return done.stdout


def run_command(match):
    output = output_of(match[1])
    return f"$ {match[1]}\n{output if match[2] else ''}"


def run_example(match):
    language, text = match.groups()
    if language == "python":
        exec(text, {"__name__": "__main__"})
    elif language == "toml":
        Path("run.toml").write_text(text)
        output_of("tabmill fit examples/penguins.csv --config run.toml")
    else:
        text = COMMAND.sub(run_command, text)
    return f"```{language}\n{text}```"


def run_page(page):
    """Runs a page in the current folder, and returns its text with the output that came."""
    Path("examples").symlink_to(ROOT / "examples")
    return EXAMPLE.sub(run_example, page.read_text())


def take_picture(browser, name):
    page = browser.new_page(viewport={"width": 1000, "height": 760})
    images = ROOT / "docs" / "images"
    if name == "tutorial":
        page.goto(Path("penguins.html").absolute().as_uri())
        page.screenshot(path=images / "report.png")
    elif name in PICTURES:
        page.goto(Path(f"{name}.html").absolute().as_uri())
        page.locator("figure", has_text=PICTURES[name]).last.screenshot(path=images / f"{name}.png")


def renew():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for page in PAGES:
            if page.stem in (sys.argv[1:] or ["README", "tutorial", *PICTURES]):
                with tempfile.TemporaryDirectory() as folder:
                    os.chdir(folder)
                    page.write_text(run_page(page))
                    take_picture(browser, page.stem)


if __name__ == "__main__":
    renew()
