# Sourced from the repository's root, under `set -eo pipefail`, with a folder and a requirements file.
# Makes a virtual environment there, activates it, and installs the requirements and this checkout's tabmill.
# That is a release build, unless TABMILL_TEST_BUILD is set.

build=(--release)
[ -z "${TABMILL_TEST_BUILD:-}" ] || build=(--config scripts/test-build.toml)
if [ ! -x "$1/bin/python" ]; then
    "${PYTHON:-python3}" -m venv "$1"
fi
source "$1/bin/activate"
if ! cmp -s "$2" "$1/installed.txt"; then
    python -m pip install --quiet "$(grep '^maturin' "$2")"
    # The pipe carries nothing. It compiles the extension while pip downloads, and waits for both.
    # The wheel is not used, but `maturin develop` then has nothing left to compile.
    python -m pip install --quiet --requirement "$2" >&2 |
        maturin build "${build[@]}" --quiet --auditwheel skip --compression-method stored --out "$1/wheel" >&2
    rm -r "$1/wheel"
    cp "$2" "$1/installed.txt"
fi
maturin develop "${build[@]}" --quiet >&2
