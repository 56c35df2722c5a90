"""A module a target, each with two functions.

`seeds(folder)` yields valid inputs, and leaves in the folder whatever they refer to.
`run(data, folder)` feeds one input to unspool. It may raise UnspoolError, and nothing else.
"""

from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType

NAMES = sorted(module.name for module in iter_modules(__path__))


def target(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")
