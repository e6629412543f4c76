"""Builds the stand-in for CUDA's driver. As a program, it prints the folder."""

import functools
import hashlib
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
KERNELS = sorted((ROOT / "crates").rglob("*.cu"))


@functools.cache
def build():
    """A folder in which the stand-in is libcuda.so."""
    here = Path(__file__).parent
    sources = [here / "stand_in_driver.cpp", *sorted(here.glob("stand_in_*.h")), *KERNELS]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]
    library = ROOT / "target" / "stand-in" / digest / "libcuda.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-std=c++20", "-O2", "-shared", "-fPIC", "-Wl,-soname,libcuda.so"]
        flags += [f"-I{source.parent}" for source in KERNELS]
        # Its fibres jump between stacks, which a fortified longjmp refuses.
        flags += ["-U_FORTIFY_SOURCE"]
        unfinished = library.with_suffix(f".{os.getpid()}")
        subprocess.run(["g++", *flags, sources[0], "-o", unfinished], check=True)
        unfinished.rename(library)
    return library.parent


if __name__ == "__main__":
    print(build())
