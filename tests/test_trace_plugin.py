"""Which plugin a QEMU gets, and what is said of one that loads none."""

import shutil
from pathlib import Path

import pytest

import unspool.trace
from tests.support import build
from tests.support.tools import output
from tests.support.tracing import SOURCES, build_counted, counted_arcs, link, trace, traced_arcs

pytestmark = pytest.mark.usefixtures("shared_cache")

CANNOT_LOAD = "qemu-x86_64: Could not load plugin /lib/plugin.so: "
TOO_OLD = "plugin requires API version {}, but this QEMU supports only a minimum version of {}"
TOO_NEW = "plugin requires API version 7, but this QEMU supports only up to version 5"


def refusal(words):
    return f"""echo "{words}" >&2; exit 1"""


def emulator(folder, on_plugin, on_plugin7):
    """The machine's QEMU, after one of two shell commands if it is given a plugin."""
    script = folder / "qemu"
    script.write_text(f"""#!/bin/sh
        case "$2" in
            file=*/plugin.*) {on_plugin};;
            file=*/plugin7.*) {on_plugin7};;
        esac
        exec {shutil.which("qemu-x86_64")} "$@"
    """)
    script.chmod(0o755)
    return script


def test_a_qemu_that_wants_interface_7_gets_it(tmp_path):
    """The program has threads, a child and signals, so each callback matters."""
    adapted, sources = tmp_path / "adapted.so", Path(unspool.trace.__file__).parent
    flags = "-O1", "-shared", "-fPIC", f"-I{sources}"
    output("gcc", *flags, SOURCES / "interface7.c", "-o", adapted)
    swap = f'options="file={adapted},${{2#*,}}"; shift 2; set -- -plugin "$options" "$@"'
    qemu = emulator(tmp_path, refusal(CANNOT_LOAD + TOO_OLD.format(2, 7)), swap)
    program = build_counted("x86_64", tmp_path)
    calls, out, err = trace(tmp_path, "--event", "calls", "--qemu", qemu, "--", program)
    assert "loads no plugin" not in err
    assert len(counted_arcs(out)) > 40
    assert traced_arcs(calls) == counted_arcs(out)


@pytest.mark.parametrize(
    ("first", "second", "reason", "advice"),
    [
        ("qemu: unknown option 'plugin'", None, "unknown option 'plugin'", "--enable-plugins"),
        (
            CANNOT_LOAD + TOO_OLD.format(2, 9),
            CANNOT_LOAD + TOO_OLD.format(7, 9),
            TOO_OLD.format(7, 9),
            "one from 7.2 to 11.1",
        ),
        (CANNOT_LOAD + "wrong ELF class", CANNOT_LOAD + TOO_NEW, "wrong ELF class", "another"),
    ],
)
def test_the_warning_gives_qemu_s_own_reason(first, second, reason, advice, tmp_path):
    program = build("x86_64", tmp_path, "int main(void) { return 0; }", "-static").file
    qemu = emulator(tmp_path, refusal(first), refusal(second or first))
    calls, _, err = trace(tmp_path, "--event", "calls", "--qemu", qemu, "--", program)
    assert [n for path, n in calls.items() if path[-1] == "main"] == [1]
    assert f"loads no plugin ({reason})" in err and advice in err
    assert ("--enable-plugins" in err) == (advice == "--enable-plugins")


def test_a_library_that_takes_another_s_place_has_its_own_names(tmp_path):
    source = """
        #include <dlfcn.h>
        int main(int count, char **words) {
            void (*functions[2])(void);
            for (int n = 0; n < 2; n++) {
                void *library = dlopen(words[1 + 2 * n], RTLD_NOW);
                (functions[n] = dlsym(library, words[2 + 2 * n]))();
                dlclose(library);
            }
            return functions[0] != functions[1];
        }
    """
    program, words = build("x86_64", tmp_path, source).file, []
    for name in ("one", "two"):
        (tmp_path / f"{name}.c").write_text(f"void {name}(void) {{}}")
        flags = "-shared", "-fPIC", "-Wl,-Ttext-segment=0x70000000", tmp_path / f"{name}.c"
        words += [link("x86_64", tmp_path / f"{name}.so", *flags), name]
    calls = trace(tmp_path, "--event", "calls", "--", program, *words).stacks
    assert {("main", "one"), ("main", "two")} <= {path[-2:] for path in calls}
