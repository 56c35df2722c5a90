"""One process of libFuzzer, by atheris. It goes on past an exception, but not past a crash."""

import contextlib
import logging
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path

import atheris


def _unwatched(name: str) -> list[str]:
    """Coverage costs most in the interpreter, so only its own target pays for that."""
    code = Path(find_spec("unspool").origin).with_name("analysis")
    return [f"unspool.analysis.{path.stem}" for path in code.glob("*.py") if name != "code"]


def main() -> None:
    name, folder, arguments = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
    logging.disable()
    with atheris.instrument_imports(["unspool"], _unwatched(name), enable_loader_override=False):
        from fuzz.targets import target
        from unspool.errors import UnspoolError

        run = target(name).run
        for seed in folder.glob("corpus/seed-*"):  # so that no import is taken for a hang
            with contextlib.suppress(UnspoolError):
                run(seed.read_bytes(), folder)

        def run_one(data: bytes) -> None:
            try:
                run(data, folder)
            except UnspoolError:
                pass
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                kind = f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
                if not (path := folder / "findings" / kind).exists():
                    path.write_bytes(data)
                    traceback.print_exc()

        atheris.Setup([name, *arguments], run_one)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
