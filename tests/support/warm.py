"""What each run of the command would do first. The process that `forking` forks imports this."""

import gc
from importlib import import_module
from pkgutil import iter_modules

from benchmarks.referee import ARCHES as ROWS
from unspool.analysis.disassembler import disassembler
from unspool.arch import ARCHES
from unspool.table.store import store_folder

from .forking import COMMANDS

_SLOW_IMPORTS = (
    *(
        module.name
        for package in ("analysis", "annotation", "rules", "symbolize", "table")
        for module in iter_modules(
            import_module(f"unspool.{package}").__path__, f"unspool.{package}."
        )
    ),
    "unspool.outputs.html",
    "unspool.sources.perf.recording",
    "unspool.trace.recording",
    *(f"unspool.cli.{command}" for command in COMMANDS),
)

for module in _SLOW_IMPORTS:
    import_module(module)
for arch in (ARCHES[name] for name in ROWS if name in ARCHES):
    arch.isa.decoder(arch)
    disassembler(arch, 0)
store_folder()
gc.freeze()  # a collection would write to every page, and so copy it
