"""The manual's commands, options and links are those of the program."""

import re
import shlex
import textwrap
from pathlib import Path

import click
import pytest

from tests.released.make import interface
from tests.support import unspool
from unspool.cli import main

_ROOT = Path(__file__).resolve().parents[1]
_PAGES = {
    path: path.read_text() for path in (_ROOT / "README.md", *sorted(_ROOT.glob("docs/*.md")))
}
_TEXT = "\n".join(_PAGES.values())
_COMMANDS = dict.fromkeys(
    re.findall(r"^(?:    |(?<=\n)(?=unspool \w+ \S+ --))unspool (.*)", _TEXT, re.M)
)


def test_every_command_is_good_usage() -> None:
    assert len(_COMMANDS) > 30
    for line in _COMMANDS:
        name, *words = shlex.split(line, comments=True)
        context = click.Context(main)
        main.get_command(context, name).make_context(name, words, context)


def test_those_on_the_demo_print_what_is_shown(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "demo").symlink_to(_ROOT / "demo")
    monkeypatch.chdir(tmp_path)
    lines = [line for line in _COMMANDS if " demo" in line]
    printed = {line: unspool(*shlex.split(line, comments=True)).out for line in lines}
    shown = re.findall(r"^    unspool (.*)\n\nprints\n\n((?:    .*\n|\n(?=    ))+)", _TEXT, re.M)
    assert shown and [printed[line] for line, _ in shown] == [textwrap.dedent(s) for _, s in shown]


def test_every_option_is_described() -> None:
    options = set(re.findall(r" (--(?!before|after|output)[\w-]+)", "\n".join(interface())))
    assert options - set(re.findall(r"--[\w-]+", _TEXT)) == set()


def test_every_link_leads_somewhere() -> None:
    def anchors(path: Path) -> list[str]:
        titles = re.findall(r"^#+ (.*)", _PAGES[path], re.M)
        return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]

    for page, text in _PAGES.items():
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / name).resolve() if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                name,
                anchor,
            )
