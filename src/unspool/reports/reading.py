"""Setting a recording up to be read as the user has asked."""

from dataclasses import replace

from unspool.profile.filters import Filters
from unspool.sources.recording import Recording
from unspool.sources.unwinding import Unwinding


def prepare(recording: Recording, unwinding: Unwinding, filters: Filters, by_period: bool) -> None:
    if by_period:
        recording.profile.prefer_periods()
    if recording.profile.summed:  # it comes with these frames, which others never look up
        filters = replace(
            filters, no_inline=not unwinding.lines, no_tail_calls=not unwinding.tail_calls
        )
    recording.filter(filters)
