"""Fails if modules side by side in a crate import each other in a cycle.

A folder counts as one module among its neighbours, and a re-exported name belongs to the module
that defines it. A module may use the items of its parent. Test code is left out.

    python scripts/import_cycles.py [CRATE_FOLDER ...]
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

ModulePath = tuple[str, ...]


def expand(tree: str) -> Iterator[str]:
    """The paths of a `use` tree: `a::{b, c}` gives `a::b` and `a::c`."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        paths = [group[1] + leaf.strip() for leaf in group[2].split(",") if leaf.strip()]
        tree = tree[: group.start()] + ",".join(paths) + tree[group.end() :]
    return (path.split(" as ")[0].strip() for path in tree.split(","))


class Crate:
    def __init__(self, folder: Path) -> None:
        self.sources: dict[ModulePath, str] = {}
        for file in sorted((folder / "src").rglob("*.rs")):
            parts = file.relative_to(folder / "src").with_suffix("").parts
            if parts[-1] in ("tests", "main"):
                continue
            source = re.split(r"#\[cfg\(test\)\]\s*(?:pub\S* )?mod \w+ \{", file.read_text())[0]
            module = parts[:-1] if parts[-1] in ("lib", "mod") else parts
            self.sources[module] = re.sub(r"//.*", "", source)

    def imports(self, module: ModulePath) -> list[str]:
        trees = re.findall(r"\buse ([^;]+);", self.sources[module])
        return [path for tree in trees for path in expand(tree)]

    def defining_module(self, module: ModulePath, path: str) -> ModulePath | None:
        """Where `path`, as `module` writes it, is defined; None for another crate's."""
        names = path.split("::")
        if names[0] not in ("crate", "super", "self") and (*module, names[0]) not in self.sources:
            return None
        for name in names:
            if name in ("crate", "super"):
                module = module[:-1] if name == "super" else ()
            elif (*module, name) in self.sources:
                module = (*module, name)
            elif name != "self":
                origins = [
                    origin for origin in self.imports(module) if origin.endswith(f"::{name}")
                ]
                return self.defining_module(module, origins[0]) if origins else module
        return module

    def cycles(self) -> Iterator[list[str]]:
        graph: dict[ModulePath, dict[ModulePath, str]] = defaultdict(dict)
        for module, source in self.sources.items():
            inline = re.findall(r"\b(?:crate|super)(?:::\w+)+(?![\w:])", source)
            for path in self.imports(module) + inline:
                target = self.defining_module(module, path) or ()
                for depth, (here, there) in enumerate(zip(module, target, strict=False), start=1):
                    if here != there:
                        graph[module[:depth]][target[:depth]] = f"{'/'.join(module)} uses {path}"
                        break
        while True:
            try:
                TopologicalSorter(graph).prepare()
            except CycleError as error:
                cycle = error.args[1][::-1]
                yield [graph[user][used] for user, used in pairwise(cycle)]
                del graph[cycle[0]][cycle[1]]
            else:
                return


def main(folders: list[Path]) -> int:
    found = [(folder, cycle) for folder in folders for cycle in Crate(folder).cycles()]
    for folder, cycle in found:
        print(f"{folder.name}: {'; '.join(cycle)}")
    return int(bool(found))


if __name__ == "__main__":
    crates = Path(__file__).parents[1] / "crates"
    sys.exit(main([Path(folder) for folder in sys.argv[1:]] or sorted(crates.iterdir())))
