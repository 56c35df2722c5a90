import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from unspool.cli.options import PATH, Unwinding, order_option, unwinding_options
from unspool.cli.output import writing
from unspool.errors import UnspoolError
from unspool.frames import printable
from unspool.outputs import threads as shown
from unspool.profile.signature import Signature, signature
from unspool.sources.target import Target
from unspool.sources.threads import Space, Unwinder, code_at_fault
from unspool.stacks import Stack

log = logging.getLogger(__name__)

_DUMPS_NAMED = 5  # for each signature, in text


def _endpoint(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, _colon, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and 0 < int(port) < 1 << 16):
        raise click.BadParameter("give HOST:PORT, such as board:2345")
    return host.strip("[]") or "localhost", int(port)


@dataclass(frozen=True)
class _View:
    as_json: bool
    registers: bool
    disassemble: bool
    caller_first: bool

    def of_target(self, target: Target, stacks: list[Stack]) -> Iterator[str]:
        if self.as_json:
            for n, stack in enumerate(stacks):
                yield shown.thread_as_json(stack, self.caller_first, self._extras(stack, not n))
            return
        count = f"{len(stacks)} thread{'s' * (len(stacks) > 1)}"
        pid = "" if target.pid is None else f", pid {target.pid}"
        yield printable(f"{target.source}: {target.arch.name}{pid}, {count}") + "\n\n"
        groups = [[stack] for stack in stacks] if self.registers else shown.alike(stacks)
        for n, group in enumerate(groups):
            first = group[0]
            lines = [
                shown.heading(group),
                *shown.frame_lines(first.frames, first.end, self.caller_first),
            ]
            if self.registers and first.snapshot:
                lines += ["", *shown.register_lines(first.snapshot.registers, target.arch.word)]
            if self.disassemble and not n and (fault := code_at_fault(first)):
                from unspool.outputs.rules import listing_lines

                frame, code = fault
                lines += ["", f"  {frame.label}, at the addresses of {frame.module_name}:"]
                lines += listing_lines(code, frame.module_address or 0)
            yield "\n".join(lines) + "\n\n"

    def _extras(self, stack: Stack, is_first: bool) -> dict[str, Any]:
        extras: dict[str, Any] = {}
        if self.registers and stack.snapshot:
            extras["registers"] = {name: hex(v) for name, v in stack.snapshot.registers.items()}
        if self.disassemble and is_first and (fault := code_at_fault(stack)):
            extras["code"] = [
                {"module_address": hex(address), "bytes": code.hex(), "text": text}
                for address, code, text in fault[1]
            ]
        return extras

    def of_groups(self, groups: dict[Signature, list[Stack]]) -> Iterator[str]:
        """Each stack is a dump's first; all but a group's first have lost their frames."""
        for found, stacks in sorted(groups.items(), key=lambda item: (-len(item[1]), str(item[0]))):
            sources = [stack.source for stack in stacks]
            if self.as_json:
                fields = {"signature": str(found), "count": len(stacks), "sources": sources}
                yield shown.thread_as_json(stacks[0], self.caller_first, fields)
                continue
            others = len(sources) - _DUMPS_NAMED
            named = ", ".join(sources[:_DUMPS_NAMED]) + (f" and {others} more" * (others > 0))
            lines = [f"{len(stacks)} x {found}", f"  {printable(named)}"]
            lines += shown.frame_lines(stacks[0].frames, stacks[0].end, self.caller_first)
            yield "\n".join(lines) + "\n\n"


@click.command()
@click.argument("dumps", metavar="[DUMP]...", type=PATH, nargs=-1)
@click.option("--pid", type=click.IntRange(1), metavar="PID", help="A live process.")
@click.option("--gdb", metavar="HOST:PORT", callback=_endpoint, help="gdbserver, or QEMU's stub.")
@click.option("--continue", "resume", is_flag=True, help="With --gdb: first run to a signal.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="SECONDS",
    help="With --gdb: how long to wait. By default 10, and no limit for --continue's signal.",
)
@click.option("--exe", type=PATH, metavar="FILE", help="The program, if it is not in the sysroot.")
@click.option("--group", is_flag=True, help="Count the dumps by crash signature.")
@click.option("--registers", is_flag=True, help="Show each thread's registers.")
@click.option("--disassemble", is_flag=True, help="Show the code around the fault.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, an object a thread.")
@click.option(
    "-o", "--output", type=PATH, metavar="OUT", help="Write here, not to standard output."
)
@order_option
@unwinding_options
def stack(
    dumps: tuple[Path, ...],
    pid: int | None,
    gdb: tuple[str, int] | None,
    resume: bool,
    timeout: float | None,
    exe: Path | None,
    group: bool,
    output: Path | None,
    unwinding: Unwinding,
    **view_options: bool,
) -> None:
    """Show the stack of every thread of a crash or a live program.

    A DUMP is an ELF core or a minidump, which may be compressed with zstd, xz, lz4 or gzip.
    """
    if bool(dumps) + bool(pid) + bool(gdb) != 1:
        raise click.UsageError("give either dumps, --pid or --gdb")
    if (resume or timeout) and not gdb:
        raise click.UsageError("--continue and --timeout go with --gdb")
    if output and output.is_file() and any(d.exists() and output.samefile(d) for d in dumps):
        raise UnspoolError(output, "it is one of the dumps", "name another file with -o")
    context, locator, view = click.get_current_context(), unwinding.locator, _View(**view_options)
    if exe:
        locator.open(exe)
    openers: list[Callable[[], Target]]
    if pid:
        from unspool.sources.process import open_process, root_of

        process, locator = open_process(pid), locator.with_sysroots(root_of(pid))
        openers = [lambda: process]
    elif gdb:
        from unspool.sources.gdb.stub import Stub

        stub = context.with_resource(Stub(*gdb, timeout))
        openers = [lambda: stub.target(locator, exe, resume)]
    else:
        from unspool.sources.dump.opening import open_dump

        openers = [partial(open_dump, dump, locator, exe) for dump in dumps]

    unwinder = Unwinder(locator, unwinding.methods, unwinding.lines)
    groups, reported, failures = defaultdict[Signature, list[Stack]](list), set[str](), 0
    with writing(output) as write:
        for opener in openers:
            try:
                space = Space(unwinder, opener())
                stacks = list(space.stacks(1 if group else None))
            except UnspoolError as error:
                if (failures := failures + 1) == len(openers):
                    raise
                click.echo(f"unspool: {printable(str(error))}", err=True)
                continue
            if group:
                same = groups[signature(stacks[0])]
                same.append(
                    replace(stacks[0], snapshot=None, frames=() if same else stacks[0].frames)
                )
            else:
                write(view.of_target(space.target, stacks))
            for problem in map(str, space.problems):
                if problem not in reported:
                    reported.add(problem)
                    log.warning("%s", problem)
        write(view.of_groups(groups))
    context.exit(1 if failures else 0)
