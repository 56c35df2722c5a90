"""The formats of other viewers. Each holds all the events, unless the user chooses."""

from typing import Any

from unspool.background import gzipped
from unspool.profile.model import CALLS
from unspool.profile.weights import weights_by_event
from unspool.reports.request import Request, wanted_events
from unspool.sources.recording import Recording
from unspool.writing import writing, writing_binary, writing_bytes


def _chosen(
    events: dict[str, dict[Any, Any]], recording: Recording, request: Request
) -> dict[str, dict[Any, Any]]:
    """An empty profile still has an event, without which no viewer would open it."""
    names = list(events) or recording.events or ["samples"]
    return {name: events.get(name, {}) for name in wanted_events(names, recording, request)}


def write_pprof(recording: Recording, request: Request) -> None:
    from unspool.outputs.pprof import pprof_message

    with writing_binary(request.output) as file:
        events = _chosen(weights_by_event(recording.profile, request.by_period), recording, request)
        file.write(gzipped(pprof_message(recording.profile, events, request.by_period)))


def write_firefox(recording: Recording, request: Request) -> None:
    from unspool.outputs.firefox import firefox_json, tracks_by_event

    with writing_bytes(request.output) as file:
        events = _chosen(tracks_by_event(recording.profile), recording, request)
        text = firefox_json(recording.profile, events, request.by_period)
        recording.close()
        is_gzip = request.output and request.output.suffix.lower() == ".gz"
        file.write(gzipped(text) if is_gzip else text)


def write_callgrind(recording: Recording, request: Request) -> None:
    from unspool.outputs.callgrind import callgrind_lines

    with writing(request.output) as write:
        every = weights_by_event(recording.profile, request.by_period)
        events = _chosen(every, recording, request)
        if recording.profile.exact and CALLS in every:  # they belong to the instructions
            events[CALLS] = every[CALLS]
        lines = list(callgrind_lines(recording.profile, events))
        recording.close()
        write(lines)


def write_gmon(recording: Recording, request: Request) -> list[str]:
    from unspool.reports import gmon

    return gmon.write_gmon(recording, request)
