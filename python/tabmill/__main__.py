"""The `tabmill` command that the wheel installs."""

import signal
import sys

from ._native import command


def main() -> None:
    # The command handles Ctrl-C itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(command(sys.argv))


if __name__ == "__main__":
    main()
