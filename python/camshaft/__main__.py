"""Starts the `camshaft` command, a native program that is installed inside this package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these signals, and a program that replaces it would go on ignoring them.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "camshaft", ["camshaft", *sys.argv[1:]])


if __name__ == "__main__":
    main()
