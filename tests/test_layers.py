"""The code keeps to the table in docs/architecture.md."""

import re
from pathlib import Path

from benchmarks import referee

_ROOT = Path(__file__).resolve().parents[1]
_PACKAGE = _ROOT / "src/unspool"
_MANUAL = (_ROOT / "docs/architecture.md").read_text()
_SOURCES = sorted(p for p in _PACKAGE.rglob("*") if p.suffix in (".py", ".pyi", ".pyx", ".pxd"))
_LIBRARY = {"api", "cursor", "session"}
_ENTRIES = {"__init__", "__main__"}
_SHARED = {path.stem for path in _PACKAGE.glob("*.py")} - _LIBRARY - _ENTRIES


def _allowed() -> dict[str, set[str]]:
    """A row that names a later one is a KeyError, so there is no cycle."""
    allowed: dict[str, set[str]] = {}
    for name, bases in re.findall(r"^\| `(\w+)/` \|.*\|(.*)\|$", _MANUAL, re.M):
        allowed[name] = {name}.union(*(allowed[base] for base in re.findall(r"\w+", bases)))
    return allowed


def _imports(path: Path) -> set[str]:
    text = path.read_text()
    if path.stem in _SHARED:  # these may name a type from above
        text = re.sub(r"^if TYPE_CHECKING:\n(    .*\n)+", "", text, flags=re.M)
    assert not re.search(r"^\s*from \.", text, re.M), "a relative import would pass unseen"
    found = re.findall(r"^\s*(?:from|c?import) unspool(?:\.| import )(\w+)", text, re.M)
    return set(found) - {"__version__"}


def test_the_table_lists_every_package() -> None:
    assert set(_allowed()) == {path.parent.name for path in _PACKAGE.glob("*/__init__.py")}


def test_each_module_imports_only_what_it_builds_on() -> None:
    allowed = _allowed()
    allowed |= dict.fromkeys(_SHARED, allowed["arch"])
    allowed |= dict.fromkeys(_LIBRARY, allowed["reports"] | allowed["export"] | _LIBRARY)
    allowed["cli"] |= {"session"}
    allowed |= dict.fromkeys(_ENTRIES, allowed["cli"] | _LIBRARY)
    faults = {}
    for path in _SOURCES:
        layer = Path(path.relative_to(_PACKAGE).parts[0]).stem
        if beyond := _imports(path) - allowed[layer] - _SHARED:
            faults[str(path.relative_to(_PACKAGE))] = beyond
    assert faults == {}


def test_only_arch_knows_an_architecture_by_name() -> None:
    """The others may print its name, but not decide by it."""
    names = "|".join([*referee.ARCHES, "x86", "powerpc", "riscv"])
    ways = (
        rf"""(==|!=|\bin) +\(?["']({names})["']""",
        r"""ARCHES\[["']""",
        rf"unspool\.arch\.({names})",
        r"(\[|\.get\()[\w.]*arch\.name\b",  # a table by architecture
        r"arch\.name(\.startswith| in | not in | == | != )",
    )
    asking = re.compile("|".join(ways))
    others = (path for path in _SOURCES if path.parent.name != "arch")
    assert [path.name for path in others if asking.search(path.read_text())] == []


def test_only_arch_and_the_tables_for_c_know_mips() -> None:
    """Others may give it as an example, in a comment. DWARF has an attribute of that name."""
    tables = {"machine.c", "unspool.h", "toolchains.toml"}
    prose = re.compile(r'""".*?"""|/\*.*?\*/|# [^\n]*|MIPS_LINKAGE_NAME', re.S)
    sources = *_SOURCES, *(p for p in _PACKAGE.rglob("*") if p.suffix in (".c", ".h", ".toml"))
    others = (path for path in sources if path.parent.name != "arch")
    assert {p.name for p in others if "mips" in prose.sub("", p.read_text()).lower()} == tables


def test_the_files_that_it_names_exist() -> None:
    named = re.findall(r"`([\w./]+\.(?:py|pyx|pxd|h|toml|txt|yml))`", _MANUAL)
    known = [path.as_posix() for top in (_PACKAGE, _ROOT / "benchmarks") for path in top.rglob("*")]
    lost = [
        n for n in named if not (_ROOT / n).exists() and not any(k.endswith(f"/{n}") for k in known)
    ]
    assert named and lost == []
