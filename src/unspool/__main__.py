import gc
import os
import sys

from unspool import __version__

_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # more than the imports make, none of which is garbage


def run() -> None:
    if sys.argv[1:] == ["--version"]:  # scripts ask this, and need not wait for click
        try:
            os.write(1, f"unspool {__version__}\n".encode())
        except OSError as error:
            sys.exit(f"unspool: standard output: {error.strerror}")
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        from unspool import cli

        cli.run()
    except KeyboardInterrupt:  # before click listens for it
        sys.exit("\nAborted!")


if __name__ == "__main__":
    run()
