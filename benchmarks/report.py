"""Figures as Markdown tables."""

from collections.abc import Iterable


def heading(title: str, columns: Iterable[str]) -> None:
    columns = list(columns)
    print(f"\n### {title}\n")
    row(columns)
    print("|" + "---|" * len(columns))


def row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
