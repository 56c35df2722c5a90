"""Gives a suite's cases, recording those that a corpus lacks or holds out of date."""

import sys
import time
from pathlib import Path

from ..arches import ARCHES
from ..corpus import Case, Corpus
from .recipes import BUILD, SUITES, Recipe, recipes
from .recorder import record
from .toolchain import fingerprint, missing_packages


def default_corpus(suite: str) -> Path:
    return BUILD / "corpus" / suite


def suite_in(folder: Path) -> str | None:
    """The suite that a corpus already holds cases of."""
    corpus = Corpus(folder)
    for suite in SUITES:
        if any(corpus.holds(arch, r.name) for arch in ARCHES for r in recipes(suite, arch)):
            return suite
    return None


def _stored(recipe: Recipe, arch: str, corpus: Corpus) -> Case | None:
    """The case, unless it is known to be out of date.

    That cannot be told if it has no fingerprint, or if this machine lacks the tools to record it.
    """
    if not corpus.holds(arch, recipe.name):
        return None
    case = corpus.load(arch, recipe.name)
    if not case.fingerprint or missing_packages(arch, clang=recipe.clang, cxx=recipe.cxx):
        return case
    return case if case.fingerprint == fingerprint(recipe, arch) else None


def suite_cases(
    suite: str, arch: str, *, matching: str = "", folder: Path | None = None, force: bool = False
) -> list[Case]:
    """The row's cases whose names contain matching, in order of name."""
    corpus, cases = Corpus(folder or default_corpus(suite)), []
    for recipe in sorted(recipes(suite, arch), key=lambda recipe: f"{recipe.name}."):
        if matching not in recipe.name:
            continue
        case = None if force else _stored(recipe, arch, corpus)
        if case is None:
            began = time.monotonic()
            case = record(recipe, arch, corpus)
            took = f"{len(case.records)} snapshots in {time.monotonic() - began:.1f} s"
            print(f"recorded {arch}/{case.name}: {took}", file=sys.stderr, flush=True)
        cases.append(case)
    return cases


def record_program(
    source: Path,
    arch: str,
    folder: Path,
    flags: str = "-O2",
    *,
    link: str = "",
    clang: bool = False,
    static: bool = False,
    cpu: str = "",
    name: str | None = None,
) -> Case:
    """Builds and records one .c or .cpp file into folder, unless it is there already."""
    compiler = "clang" if clang else ""
    recipe = Recipe(source.resolve(), name or source.stem, flags, link, compiler, static, cpu)
    corpus = Corpus(folder)
    return _stored(recipe, arch, corpus) or record(recipe, arch, corpus)
