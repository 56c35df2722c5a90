from pathlib import Path

import click

from unspool.agent.build import agent_for
from unspool.arch import ARCHES
from unspool.cli.options import PATH
from unspool.selftest.toolchains import TOOLCHAINS
from unspool.writing import writing_binary

_ARCH_OF = {row.name: row.arch for row in TOOLCHAINS.values()} | ARCHES


@click.command()
@click.option(
    "--arch", "row", type=click.Choice(list(_ARCH_OF)), required=True, help="The board's."
)
@click.option("--cc", metavar="COMMAND", help="The compiler, if not one that is on the PATH.")
@click.option("-o", "--output", type=PATH, metavar="FILE", required=True, help="Write it here.")
def agent(row: str, cc: str | None, output: Path) -> None:
    """Build unspool-agent, which records and writes small cores on a board.

    It is one static program that needs nothing there. `record --ssh` sends it by itself.
    """
    with writing_binary(output) as file:
        file.write(agent_for(_ARCH_OF[row], cc))
    if output.is_file():
        mode = output.stat().st_mode
        output.chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it
