import os
import sys

from unspool import __version__


def run() -> None:
    if sys.argv[1:] == ["--version"]:  # scripts ask this, and need not wait for click
        try:
            os.write(1, f"unspool {__version__}\n".encode())
        except OSError as error:
            sys.exit(f"unspool: standard output: {error.strerror}")
        return
    try:
        from unspool import cli

        cli.run()
    except KeyboardInterrupt:  # before click listens for it
        sys.exit("\nAborted!")


if __name__ == "__main__":
    run()
