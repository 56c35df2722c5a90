"""Adds what this release offers and writes to this folder: python -m tests.released.make.

Nothing that is here is ever changed or removed, since users rely on it.
"""

import dataclasses
import enum
import inspect
from collections.abc import Iterator
from pathlib import Path

import click

import unspool
from tests.support import DEMO, output
from tests.support.command import UNSPOOL
from unspool.cli import main

FOLDER = Path(__file__).parent
INTERFACE = FOLDER / "interface.txt"


def _commands() -> Iterator[str]:
    context = click.Context(main)
    for name in main.list_commands(context):
        for parameter in main.get_command(context, name).params:
            options = parameter.opts if isinstance(parameter, click.Option) else ["ARGUMENT"]
            for option in options:
                yield f"unspool {name} {option}"
                for choice in getattr(parameter.type, "choices", ()):
                    yield f"unspool {name} {option} {choice}"


def _parameters(name: str, function: object) -> Iterator[str]:
    for n, each in enumerate(inspect.signature(function).parameters.values()):
        place = "" if each.kind is each.KEYWORD_ONLY else f"{n}: "
        if not each.name.startswith("_"):
            yield f"{name}({place}{each.name}{'' if each.default is each.empty else '=...'})"


def _library() -> Iterator[str]:
    for name in unspool.__all__:
        yield f"unspool.{name}"
        value = getattr(unspool, name)
        if isinstance(value, enum.EnumType):
            yield from (f"unspool.{name}.{member.name} = {member.value}" for member in value)
        elif inspect.isclass(value) and not issubclass(value, Exception):
            yield from (f"unspool.{name}.{each}" for each in vars(value) if each[0] != "_")
            for member, method in vars(value).items():
                if member[0] != "_" and inspect.isfunction(method):
                    yield from _parameters(f"unspool.{name}.{member}", method)
            is_session = value is unspool.Session
            if dataclasses.is_dataclass(value) or issubclass(value, tuple) or is_session:
                yield from _parameters(f"unspool.{name}", value)
        elif inspect.isfunction(value):
            yield from _parameters(f"unspool.{name}", value)


def interface() -> set[str]:
    return {*_commands(), *_library()}


if __name__ == "__main__":
    known = set(INTERFACE.read_text().splitlines()) if INTERFACE.exists() else set()
    INTERFACE.write_text("".join(f"{line}\n" for line in sorted(known | interface())))
    # Each is named with its format's version.
    for command, source, name in (
        ("report", DEMO[0], "demo-1.data"),
        ("report", DEMO[0], "demo-1.callgrind"),
        ("archive", FOLDER / "demo-1.data", "demo-1.tar"),
    ):
        if not (FOLDER / name).exists():
            root = FOLDER.parents[1]
            paths = (path.relative_to(root) for path in (source, DEMO[-1], FOLDER / name))
            output(
                *UNSPOOL,
                command,
                next(paths),
                "--sysroot",
                next(paths),
                "-o",
                next(paths),
                cwd=root,
            )
