# Sourced from the repository's root with a folder and a requirements file. Makes a virtual
# environment there, activates it, and installs the requirements and this checkout's tabmill.

if [ ! -x "$1/bin/python" ]; then
    "${PYTHON:-python3}" -m venv "$1"
fi
source "$1/bin/activate"
if ! cmp -s "$2" "$1/installed.txt"; then
    python -m pip install --quiet --requirement "$2"
    cp "$2" "$1/installed.txt"
fi
maturin develop --release --quiet >&2
