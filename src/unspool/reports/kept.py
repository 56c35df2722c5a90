"""A recording that has been read and closed, with what was found out on the way."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from unspool.profile.filters import Filters
from unspool.profile.kept import KeptProfile
from unspool.profile.model import Profile
from unspool.reports.summary import Diagnosed, Diagnosis, diagnosis_of
from unspool.sources.recording import Recording

if TYPE_CHECKING:
    from unspool.profile.matching import Matching


@dataclass(frozen=True)
class Kept:
    profile: KeptProfile
    events: list[str]
    diagnosis: Diagnosis
    matching: "Matching | None" = None  # of a sum of recordings
    lost_share: float = 0

    @classmethod
    def read(cls, recording: Recording) -> Self:
        """Closes it."""
        with recording:
            recording.ignore_load_addresses()
            profile = KeptProfile.read(recording.profile)
        diagnosis = diagnosis_of(recording)
        return cls(profile, recording.events, diagnosis, lost_share=recording.lost_share)

    def filtered(self, filters: Filters) -> Self:
        """Times and names mean what they would to a filter of the recordings themselves."""
        began = self.profile.began
        if (span := filters.time) and not span.absolute and began is not None:
            filters = replace(filters, time=span.counted_from(began))
        recording = Replay(lambda: replace(self, matching=None))
        recording.filter(filters)
        profile = replace(KeptProfile.read(recording.profile), began=began)
        return replace(self, profile=profile, diagnosis=diagnosis_of(recording))


class Replay(Diagnosed):
    """Serves an output in place of what was kept.

    `read` is called when that is first needed, which is after a writer has opened its file.
    """

    def __init__(self, read: Callable[[], Kept], name: str | None = None) -> None:
        self._read = read
        super().__init__(self._kept.profile.source if name is None else name)

    @cached_property
    def _kept(self) -> Kept:
        return self._read()

    @cached_property
    def profile(self) -> Profile:  # type: ignore[override]
        matching = self._kept.matching
        return self._kept.profile.replayed(matching.shown if matching else None)

    @property
    def events(self) -> list[str]:
        return self._kept.events

    @property
    def lost_share(self) -> float:
        return self._kept.lost_share

    @property
    def diagnosis(self) -> Diagnosis:
        return self._kept.diagnosis
