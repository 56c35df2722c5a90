"""The command's filters as the library's keywords."""

from collections.abc import Iterable
from typing import Any, TypedDict, TypeVar

from unspool.profile.filters import Filters
from unspool.profile.times import parsed_span

T = TypeVar("T", int, str)


class FilterOptions(TypedDict, total=False):
    """Each is the option of that name. None, like an empty list, is no filter."""

    pid: int | Iterable[int] | None
    tid: int | Iterable[int] | None
    comm: str | Iterable[str] | None
    time: str | None
    event: str | None
    focus: str | Iterable[str] | None
    focus_module: str | Iterable[str] | None
    hide: str | Iterable[str] | None
    hide_module: str | Iterable[str] | None
    fold_recursion: bool
    no_kernel: bool


def _values(option: str, given: Any, kind: type[T]) -> tuple[T, ...]:
    if given is None:
        return ()
    values = (
        tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    )
    # NumPy's integers, which a DataFrame gives, are no ints.
    if not all(isinstance(v, kind) or (kind is int and hasattr(v, "__index__")) for v in values):
        raise TypeError(f"{option} takes one {kind.__name__} or several, not {given!r}")
    return tuple(map(kind, values))


def _text(option: str, given: object) -> str | None:
    if given is not None and not isinstance(given, str):
        raise TypeError(f"{option} takes one str, as on the command line, not {given!r}")
    return given


def filters_of(options: FilterOptions) -> Filters:
    """Raises TypeError or ValueError for what the command would refuse."""
    known = FilterOptions.__annotations__
    for name in options:
        if name not in known:
            raise TypeError(f"{name!r} is no filter; they are {', '.join(known)}")
    time = _text("time", options.get("time"))
    try:
        span = None if time is None else parsed_span(time)
    except ValueError as error:
        raise ValueError(f"time={time!r}: {error}") from None
    return Filters(
        pid=_values("pid", options.get("pid"), int),
        tid=_values("tid", options.get("tid"), int),
        comm=_values("comm", options.get("comm"), str),
        time=span,
        event=_text("event", options.get("event")),
        focus=_values("focus", options.get("focus"), str),
        focus_module=_values("focus_module", options.get("focus_module"), str),
        hide=_values("hide", options.get("hide"), str),
        hide_module=_values("hide_module", options.get("hide_module"), str),
        fold_recursion=bool(options.get("fold_recursion")),
        no_kernel=bool(options.get("no_kernel")),
    )
