"""Races tabmill against its peers, and prints the figures as Markdown."""

import argparse
import os
import platform
from importlib.metadata import version
from pathlib import Path

import accuracy
import arena
import automatic
import cluster
import compiled
import dependence
import disk
import distillation
import forecasting
import gaussian
import growth
import imported
import large
import reading
import scaling
import serving
import speed
import startup
import text
import traffic
import transparent
import tsetlin

PARTS = {
    "speed": speed.run,
    "compiled": compiled.run,
    "import": imported.run,
    "startup": startup.run,
    "serving": serving.run,
    "accuracy": accuracy.run,
    "large": large.run,
    "scaling": scaling.run,
    "reading": reading.run,
    "disk": disk.run,
    "gp": gaussian.run,
    "tsetlin": tsetlin.run,
    "auto": automatic.run,
    "dependence": dependence.run,
    "forecast": forecasting.run,
    "transparent": transparent.run,
    "text": text.run,
    "distill": distillation.run,
    "growth": growth.run,
    "traffic": traffic.run,
    "cluster": cluster.run,
}


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.processor()
    versions = ", ".join(f"{name} {version(name)}" for name in ("tabmill", "lightgbm", "polars"))
    simd = os.environ.get("TABMILL_SIMD", "auto")
    return f"{processor}, {os.cpu_count()} cores, TABMILL_SIMD={simd}; {versions}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--threads", type=int, default=2, help="for every library (default: 2)")
    parser.add_argument("--arena", type=Path, help="a folder of TabArena's tables, to run those")
    parser.add_argument(
        "--efforts", nargs="+", default=automatic.EFFORTS, help="for --arena (default: all)"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part is called {unknown.pop()}")
    print(f"{machine()}; {arguments.threads} threads each")
    if arguments.arena:
        arena.run(arguments.arena, arguments.efforts, arguments.threads)
    for part in arguments.parts or ([] if arguments.arena else PARTS):
        PARTS[part](arguments.threads)


if __name__ == "__main__":
    main()
