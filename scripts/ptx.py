"""Compiles each CUDA source to the PTX beside it, with NVRTC. It needs no GPU and no toolkit."""

import ctypes
from importlib.metadata import files
from pathlib import Path

ROOT = Path(__file__).parent.parent
# The oldest architecture that crates/device accepts. The driver compiles it on for any later one.
ARCHITECTURE = "compute_60"


def sources() -> list[Path]:
    return sorted((ROOT / "crates").rglob("*.cu"))


def _nvrtc() -> ctypes.CDLL:
    installed = files("nvidia-cuda-nvrtc-cu12") or []
    # NVRTC opens its built-ins by name, which works only once they are loaded.
    builtins, library = (
        next(str(path.locate()) for path in installed if path.name.startswith(name))
        for name in ("libnvrtc-builtins.so", "libnvrtc.so")
    )
    ctypes.CDLL(builtins)
    return ctypes.CDLL(library)


def compiled(source: Path, architecture: str = ARCHITECTURE) -> str:
    nvrtc, program = _nvrtc(), ctypes.c_void_p()

    def fetch(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None
    )
    flags = [f"--gpu-architecture={architecture}", "--std=c++17", f"--include-path={source.parent}"]
    if (source.parent / "math.cuh").exists():
        # These kernels give the CPU's bits, which a fused multiply-add would change.
        flags.append("--fmad=false")
    options = (ctypes.c_char_p * len(flags))(*map(str.encode, flags))
    if nvrtc.nvrtcCompileProgram(program, len(options), options) or fetch("ProgramLog"):
        raise SystemExit(fetch("ProgramLog"))
    return f"// Generated from {source.name} by scripts/ptx.py. Do not edit.\n{fetch('PTX')}"


if __name__ == "__main__":
    for path in sources():
        path.with_suffix(".ptx").write_text(compiled(path))
