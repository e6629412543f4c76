"""The manual's examples run, and its reference tables match the product."""

import json
import re

import pytest
from doc_examples import EXAMPLE, PAGES, ROOT, run_page

from tabmill import _native


def words(text):
    """The words, without numbers and an ensemble's members, which vary with the processor."""
    return set(re.findall(r"[a-zA-Z_]{2,}", re.sub(r"^Model: .*", "", text, flags=re.MULTILINE)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name
)
def test_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert words(run_page(page)) == words(page.read_text())


@pytest.mark.parametrize(
    ("family", "page"),
    [
        ("boost", "boosting.md"),
        ("forest", "forests.md"),
        ("gp", "gaussian-processes.md"),
        ("tsetlin", "tsetlin.md"),
        ("mlp", "networks.md"),
        ("glm", "transparent.md"),
        ("scorecard", "transparent.md"),
        ("rulefit", "transparent.md"),
        ("additive", "transparent.md"),
    ],
)
def test_the_parameter_table_is_the_engines_declaration(family, page):
    def line(p):
        default = "unset" if p["default"] is None else f"`{json.dumps(p['default'])}`"
        return f"| `{p['name']}` | {default} | {p['allowed']} | {p['description']} |"

    table = "\n".join(line(p) for p in json.loads(_native.parameters()) if p["family"] == family)
    assert f"---|\n{table}\n\n" in (ROOT / "docs" / "models" / page).read_text() + "\n", table


def test_every_note_code_is_documented():
    paths = [*(ROOT / "crates").rglob("*.rs"), *(ROOT / "python").rglob("*.py")]
    source = "".join(path.read_text() for path in paths)
    codes = set(re.findall(r'(?:Note::new\(|left_out\(|"code":)\s*"(\w+)"', source))
    notes = (ROOT / "docs" / "data" / "data.md").read_text().partition("## Notes")[2]
    first_cells = "".join(re.findall(r"^\| (`.*?) \|", notes, re.MULTILINE))
    assert codes == set(re.findall(r"`(\w+)`", first_cells))


def test_every_link_leads_somewhere_and_every_page_is_linked():
    linked = set()
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), (page.name, target)
            linked.add(path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page.name, target, anchor)
    assert set(PAGES[1:]) <= linked
