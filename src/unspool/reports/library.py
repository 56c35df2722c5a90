"""A profile for the library: read once, and then asked and written any number of times."""

import contextlib
import logging
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, Unpack

from unspool.errors import NoDump, UnspoolError
from unspool.fleet.inputs import InputFile
from unspool.frames import End, printable
from unspool.modules.locate import Locator
from unspool.profile.filters import Filters
from unspool.profile.totals import Totals, totals_by_event
from unspool.reports.filter_options import FilterOptions as FilterOptions
from unspool.reports.filter_options import filters_of
from unspool.reports.formats import FORMATS, SUFFIXES, check_for_sum, implied_format
from unspool.reports.kept import Kept, Replay
from unspool.reports.reading import prepare
from unspool.reports.recordings import are_several, name_of_sum, recordings_in, spare_recordings
from unspool.reports.request import TOP, Request, checked_top, named_format
from unspool.sources.opening import open_recording
from unspool.sources.recording import Recording
from unspool.sources.unwinding import Unwinding
from unspool.walk.snapshot import Folders, StrPath, as_paths

log = logging.getLogger(__name__)

FormatName = Literal[
    "top", "folded", "html", "svg", "pprof", "firefox", "callgrind", "gmon", "perf"
]
Each = Callable[[Any, Iterable[InputFile]], Iterator[Iterator[Any]]]  # see `Session._each`


class FunctionCost(NamedTuple):
    """A row of the table that `unspool report` prints. Shares are of the event, from 0 to 1."""

    event: str
    function: str
    module: str
    self_cost: int
    total_cost: int  # with its callees
    self_share: float
    total_share: float
    unit: str  # of the costs
    calls: int | None  # known only in an exact profile


class StackCost(NamedTuple):
    """The cost of one call path."""

    event: str
    comm: str | None
    stack: str  # its functions from the outermost on, between semicolons
    end: End
    cost: int
    share: float
    unit: str


class _Stamp(NamedTuple):
    size: int
    modified_ns: int

    @classmethod
    def of(cls, file: InputFile) -> Self | None:
        """None if it cannot be read again."""
        path = Path(file.path)
        try:
            status = (path / "data" if path.is_dir() else path).stat()
        except OSError:
            return None
        return None if file.is_stream else cls(status.st_size, status.st_mtime_ns)


@dataclass(frozen=True)
class _Origin:
    """How to read a single recording again, for a format that needs more than its frames."""

    file: InputFile
    stamp: _Stamp | None
    filters: tuple[Filters, ...]  # that were applied, one after another
    is_archive: bool

    @contextlib.contextmanager
    def reopened(self, kind: str, pickled: bytes, by_period: bool) -> Iterator[Recording]:
        """`pickled` is that of `_Contents.unwinding`."""
        cause = f"the {kind} format needs it read again"
        if not self.stamp:
            raise UnspoolError(self.file.name, f"{cause}, as no pipe can be", "save it in a file")
        if self.stamp != _Stamp.of(self.file):
            raise UnspoolError(self.file.name, f"{cause}, and it has changed", "read it anew")
        filters, *later = [*filter(None, self.filters)] or [Filters()]
        if later:
            cause = f"the {kind} format can be filtered only once"
            raise UnspoolError(self.file.name, cause, "give all the filters in one call")
        unwinding = _unpickled(pickled)
        with open_recording(Path(self.file.path), unwinding, self.file.name) as recording:
            prepare(recording, unwinding, filters, by_period)
            yield recording


def _unpickled(pickled: bytes) -> Unwinding:
    """With binaries of its own, which no other thread is using."""
    unwinding: Unwinding = pickle.loads(pickled)()
    return replace(unwinding, locator=unwinding.locator.with_sysroots([]))


class Profile:
    """The samples of a recording, or the sum of several. `Session.profile` makes one.

    It holds no file open, never changes, and pickles.
    """

    def __init__(self, _contents: "_Contents") -> None:
        self._contents = _contents

    def __repr__(self) -> str:
        return f"<Profile of {self._contents.kept.profile.source}: {', '.join(self.events)}>"

    @property
    def events(self) -> tuple[str, ...]:
        """Those that it has samples of, in the order in which they were recorded."""
        kept = self._contents.kept
        present = dict.fromkeys(task.event for task in kept.profile.tasks)
        ordered = dict.fromkeys([*kept.events, *present])
        return tuple(printable(event) for event in ordered if event in present)

    @property
    def summary(self) -> tuple[str, ...]:
        """The lines that the command ends with: how many stacks are whole, and what to mend."""
        return tuple(map(printable, self._contents.kept.diagnosis.summary))

    @property
    def errors(self) -> tuple[UnspoolError, ...]:
        """One for each of several recordings that is missing from the sum."""
        return self._contents.errors

    def _replay(self) -> Replay:
        return Replay(lambda: self._contents.kept)

    def _totals(self) -> list[Totals]:
        profile, by_period = self._replay().profile, self._contents.by_period
        found = totals_by_event(profile, by_period)
        for totals in found:  # as in a sum; the command's table calls them events
            totals.unit = (
                "ns" if profile.weighs_nanoseconds(totals.event, by_period) else totals.unit
            )
        order = self.events
        return sorted(found, key=lambda totals: order.index(totals.event))

    def functions(self) -> list[FunctionCost]:
        """Event by event, the dearest first."""
        events, rows = self._totals(), []
        for totals in [totals for totals in events if totals.calls] or events:
            whole, calls = totals.paths.total() or 1, totals.call_counts()
            rows += [
                FunctionCost(
                    event=totals.event,
                    function=function.label,
                    module=function.module,
                    self_cost=own,
                    total_cost=total,
                    self_share=own / whole,
                    total_share=total / whole,
                    unit=totals.unit,
                    calls=calls[function] if totals.calls else None,
                )
                for function, own, total in totals.costs()
            ]
        return rows

    def stacks(self) -> list[StackCost]:
        """Likewise."""
        return [row for totals in self._totals() for row in _stack_costs(totals)]

    def filter(self, **filters: Unpack[FilterOptions]) -> "Profile":
        """What the filters leave of this one. Raises UnspoolError if that is no sample."""
        contents, chosen = self._contents, filters_of(filters)
        origin = contents.origin
        return Profile(
            contents._replace(
                kept=contents.kept.filtered(chosen),
                event=chosen.event or contents.event,
                origin=origin and replace(origin, filters=(*origin.filters, chosen)),
            )
        )

    def write(
        self,
        path: StrPath,
        format: FormatName | None = None,
        *,
        top: int = TOP,
        code: bool = True,
        with_source: bool = False,
        source_dir: Folders | None = None,
    ) -> None:
        """Writes what `unspool report -o PATH` does. By default the name implies the format.

        For `perf` and `gmon` the recording is read again, and so must still be as it was. A page
        takes its `code` from the binaries, which are looked for again.
        """
        contents, output = self._contents, Path(path)
        kind = named_format(output, format or implied_format(output), FORMATS, SUFFIXES)
        request = Request(output, kind, contents.event, contents.by_period, checked_top(top))
        request = replace(
            request, with_code=code, with_source=with_source, source_dirs=as_paths(source_dir)
        )
        spare_recordings(output, contents.paths, "the recording itself")
        if contents.origin and FORMATS[kind].needs_unwinding:
            with contents.origin.reopened(
                kind, contents.unwinding, contents.by_period
            ) as recording:
                FORMATS[kind].write(recording, request)
        else:
            check_for_sum(contents.kept.profile.source, kind)
            with self._replay() as recording:
                if kind == "html" and code:
                    recording.locator = self._locator(recording)
                FORMATS[kind].write(recording, request)

    def _locator(self, closing: contextlib.ExitStack) -> Locator | None:
        """None where the Session's folders are not, as after a pickle has travelled."""
        with contextlib.suppress(UnspoolError):
            unwinding = _unpickled(self._contents.unwinding)
            if (origin := self._contents.origin) and origin.is_archive:  # it holds the binaries
                with contextlib.suppress(UnspoolError):
                    archive = open_recording(Path(origin.file.path), unwinding)
                    return closing.enter_context(archive).locator
            return unwinding.locator
        return None


class _Contents(NamedTuple):
    kept: Kept
    by_period: bool
    event: str | None  # that a filter has chosen
    paths: Sequence[Path]  # that no output may replace
    # Gives an Unwinding. As a pickle it holds no binary open, and loads where no sysroot is.
    unwinding: bytes
    origin: _Origin | None = None  # a sum has none
    errors: tuple[UnspoolError, ...] = ()


def _stack_costs(totals: Totals) -> list[StackCost]:
    names = [function.label.replace(";", ":") for function in totals.functions]
    costs = Counter[tuple[str, End, str]]()  # functions of two files can share a name
    for path, weight in totals.paths.items():
        costs[path.comm, path.end, ";".join(map(names.__getitem__, path.functions))] += weight
    whole = costs.total() or 1
    rows = [
        StackCost(totals.event, comm or None, stack, end, cost, cost / whole, totals.unit)
        for (comm, end, stack), cost in costs.items()
    ]
    return sorted(rows, key=lambda row: (-row.cost, row.comm or "", row.stack, row.end))


def read_profile(
    paths: Sequence[Path],
    unwinding: Callable[[], Unwinding],
    each: Each,
    weight: str,
    options: FilterOptions,
    reworded: Callable[[str], str] = str,
) -> Profile:
    """One recording is read here, and several by `each`.

    `reworded` gives the paths in a worker's message as the user gave them.
    """
    if not paths:
        raise TypeError("give at least one recording")
    if weight not in ("samples", "period"):
        raise ValueError(f"weight is 'samples' or 'period', not {weight!r}")
    filters, by_period = filters_of(options), weight == "period"
    spared, pickled = [path.absolute() for path in paths], pickle.dumps(unwinding)
    if are_several(paths):
        kept, errors = _summed(paths, each, filters, by_period, reworded)
        return Profile(_Contents(kept, by_period, filters.event, spared, pickled, errors=errors))
    file, chosen = InputFile.named(paths[0]), unwinding()
    stamp = _Stamp.of(file)
    with open_recording(Path(file.path), chosen, file.name) as recording:
        prepare(recording, chosen, filters, by_period)
        kept = Kept.read(recording)
    is_archive = bool(recording.locator and recording.locator.archive)
    origin = _Origin(file, stamp, (filters,), is_archive)
    return Profile(_Contents(kept, by_period, filters.event, spared, pickled, origin))


def _summed(
    paths: Sequence[Path],
    each: Each,
    filters: Filters,
    by_period: bool,
    reworded: Callable[[str], str],
) -> tuple[Kept, tuple[UnspoolError, ...]]:
    from unspool.profile.addition import recorded_name
    from unspool.reports.summing import Total, part_of

    total, errors, others = Total(name_of_sum(paths), reworded), [], []
    for parts in each(partial(part_of, filters=filters, by_period=by_period), recordings_in(paths)):
        try:
            for part in parts:
                total.add(part)
        except NoDump as other:
            others.append(other.name)
        except UnspoolError as error:
            log.warning("%s", error)
            errors.append(copy(error))  # without its traceback, which holds what was read
    if errors and not total.count:
        raise errors[0]
    kept = total.finished(len(errors), len(others), next(iter(others), None))
    if filters.event and filters.event != recorded_name(filters.event):  # as `cpu-clock (ns)`
        kept = kept.filtered(Filters(event=filters.event))
    return kept, tuple(errors)
