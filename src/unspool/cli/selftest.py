import contextlib
import tempfile
from pathlib import Path

import click

from unspool.cli.options import FOLDER, PATH
from unspool.cli.output import say
from unspool.errors import UnspoolError
from unspool.frames import printable
from unspool.modules.locate import given_folder
from unspool.selftest.checks import checks
from unspool.selftest.toolchains import INCLUDE_DIR, TOOLCHAINS, Toolchain


def _rows(arches: tuple[str, ...]) -> list[Toolchain]:
    if "all" in arches:
        return list(TOOLCHAINS.values())
    if arches:
        return [TOOLCHAINS[name] for name in dict.fromkeys(arches)]
    if native := [row for row in TOOLCHAINS.values() if row.is_native]:
        return native[-1:]
    raise UnspoolError("this machine", "no toolchain is known for it", "name one with --arch")


def _passes(toolchain: Toolchain, parent: Path) -> bool:
    folder = parent.resolve() / toolchain.name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        results = list(checks(toolchain, folder))
    except OSError as error:
        raise UnspoolError(folder, str(error.strerror), "name another with --keep") from error
    passed = all(check.passed for check in results)
    how = f"under {toolchain.qemu}" if toolchain.qemu else "natively"
    click.echo(f"{toolchain.name}: {'ok' if passed else 'FAILED'} ({toolchain.cc}, {how})")
    for check in results:
        click.echo(printable(f"  {check.name + ':':27}{' '.join(check.found)}"))
        if not check.passed:
            click.echo(f"  {'  but should be:':27}{' '.join(check.expected)}")
    return passed


@click.command()
@click.option(
    "--arch",
    "arches",
    type=click.Choice([*TOOLCHAINS, "all"]),
    multiple=True,
    help="By default this machine's. It may be given several times.",
)
@click.option("--cc", metavar="COMMAND", help="Your compiler, with any flags.")
@click.option("--qemu", metavar="COMMAND", help="Your emulator, with any flags; '' for none.")
@click.option("--sysroot", type=PATH, metavar="DIR", help="Link dynamically, and run with these.")
@click.option("--keep", type=FOLDER, metavar="DIR", help="Leave the program and its output here.")
@click.option("--include-dir", is_flag=True, help="Only print the folder of unspool.h.")
def selftest(
    arches: tuple[str, ...],
    cc: str | None,
    qemu: str | None,
    sysroot: Path | None,
    keep: Path | None,
    include_dir: bool,
) -> None:
    """Prove a toolchain: build, run and unwind a known chain of eight calls."""
    if include_dir:
        click.echo(INCLUDE_DIR)
        return
    rows, failed = _rows(arches), False
    if len(rows) > 1 and (cc or qemu is not None or sysroot):
        raise click.UsageError("--cc, --qemu and --sysroot go with one --arch")
    sysroot = sysroot and given_folder(sysroot, "--sysroot")
    with contextlib.nullcontext(keep) if keep else tempfile.TemporaryDirectory() as folder:
        for row in rows:
            try:
                failed |= not _passes(row.chosen(cc, qemu, sysroot), Path(folder))
            except UnspoolError as error:
                say(f"unspool: {error}")
                failed = True
    click.get_current_context().exit(int(failed))
