"""The sum of several recordings: a worker's job for each, and putting the results together."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from unspool.errors import NoDump, UnspoolError
from unspool.fleet.inputs import InputFile
from unspool.frames import printable
from unspool.profile.addition import Addition, Measure, recorded_name, sums_of
from unspool.profile.filters import Filtered, Filters
from unspool.profile.kept import KeptProfile
from unspool.profile.model import FOLDED, OFF_CPU
from unspool.profile.passing import Matches, Shares
from unspool.reports.findings import AllFindings, Findings
from unspool.reports.kept import Kept
from unspool.reports.reading import prepare
from unspool.reports.recordings import is_something_else
from unspool.sources.opening import open_recording
from unspool.sources.recording import SampledRecording

if TYPE_CHECKING:
    from unspool.threads.unwinder import Unwinder

log = logging.getLogger(__name__)

_EVENTS_NAMED = 4


class Part(NamedTuple):
    """All that a sum needs of one recording."""

    sums: KeptProfile
    events: list[str]
    findings: Findings
    matches: Matches
    shares: Shares
    named_kernel: str | None  # if `--kallsyms` has named its frames


def part_of(
    file: InputFile, unwinder: "Unwinder", filters: Filters, by_period: bool
) -> Iterator[Part]:
    if is_something_else(file):
        raise NoDump(file.name)
    unwinding = replace(unwinder.unwinding, locator=unwinder.locator.for_one_input())
    filters = replace(filters, event=filters.event and recorded_name(filters.event))
    with open_recording(Path(file.path), unwinding, file.name) as recording:
        prepare(recording, unwinding, filters, by_period)
        recording.ignore_load_addresses()
        if filtered := recording.profile if isinstance(recording.profile, Filtered) else None:
            filtered.tells_of_misses = False  # another recording may have what this one lacks
        sums = sums_of(recording.profile, by_period)
    matches, shares = (filtered.matches(), filtered.shares()) if filtered else (Matches(), Shares())
    is_named = unwinding.kallsyms and isinstance(recording, SampledRecording) and recording.kallsyms
    kernel = recording.sampled("--kallsyms").kernel if is_named else None
    yield Part(sums, recording.events, Findings.of(recording), matches, shares, kernel)


def _amount(measure: Measure, total: int) -> str:
    event = "folded stacks" if measure.event == FOLDED else printable(recorded_name(measure.event))
    return f"{total:,} {printable(measure.unit)}{f' of {event}' * (event != measure.unit)}"


class Total:
    """Takes the parts in the order of their files, so the sum does not depend on who read them."""

    def __init__(self, name: str, reworded: Callable[[str], str]) -> None:
        self._name, self.count = name, 0
        self._addition, self._findings = Addition(), AllFindings(reworded)
        self._matches, self._shares = Matches(), Shares()
        self._named_kernels = set[str]()

    def add(self, part: Part) -> None:
        """Raises UnspoolError, and adds nothing, for one that does not go with the others."""
        self._addition.add(part.sums, part.events)
        self._findings.add(part.findings)
        self._matches.add(part.matches)
        self._shares.add(part.shares)
        self._named_kernels.update(filter(None, [part.named_kernel]))
        self.count += 1

    def _heading(self, failed: int) -> str:
        totals = self._addition.totals()
        amounts = [_amount(*each) for each in totals.items()]
        said = ", ".join(amounts[:_EVENTS_NAMED]) + ", …" * (len(amounts) > _EVENTS_NAMED)
        count = f"{self.count:,} recording{'s' * (self.count > 1)}"
        if failed:
            count = f"{self.count:,} of {self.count + failed:,} recordings"
        # Waits go with a clock, and calls with instructions, as in a single recording.
        others = [] if self._addition.exact else [m for m in totals if m.event != OFF_CPU][1:]
        apart = "; these are not added together" * bool(others)
        return f"the sum of {count}: {said or 'no samples'}{apart}"

    def finished(self, failed: int, passed_over: int, first_passed_over: str | None) -> Kept:
        """The counts are of the files that could not be added, and of those that are no recording.

        Raises UnspoolError if there is nothing to show.
        """
        if not self.count:
            advice = "give files that `unspool record` or `perf record` wrote, or a folder of them"
            raise UnspoolError(self._name, "there is no recording to read", advice)
        if passed_over:
            others = f" and {passed_over - 1:,} more" * (passed_over > 1)
            log.warning("left out what is no recording: %s%s", first_passed_over, others)
        self._matches.tell(self._name)
        profile = self._addition.profile(self._name)
        remarks = [*self._addition.remarks(), *self._shares.remarks()]
        if (kernels := len(self._named_kernels)) > 1:
            remarks.append(
                f"--kallsyms has named the frames of {kernels} kernels, so some names are false; "
                "`unspool archive` each recording with its own, and sum the archives"
            )
        diagnosis = self._findings.diagnosis(heading := self._heading(failed), remarks)
        if failed:  # a page is seen without the lines that name them
            diagnosis.notes.insert(0, heading)
        events = [measure.event for measure in self._addition.totals()]
        return Kept(profile, events, diagnosis, self._addition.matching)
