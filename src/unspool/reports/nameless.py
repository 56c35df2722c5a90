"""Telling the dearest functions with no name apart, by the strings and imports that they use."""

from collections.abc import Iterator

from unspool.annotation.code import Listing
from unspool.outputs.annotated import described
from unspool.profile.counts import Body
from unspool.profile.totals import Function
from unspool.sources.recording import Recording

_DESCRIBED = 5


def descriptions(recording: Recording, functions: list[Function]) -> Iterator[str]:
    """A line for each of the first few, unless it uses nothing."""
    wanted, profile = list(dict.fromkeys(functions))[:_DESCRIBED], recording.profile
    starts = {int(function.label.rpartition("+")[2], 16) for function in wanted}
    bodies = {
        Function.of(frame): Body(frame.module, frame.build_id, frame.function_address)
        for step in range(profile.stacks.step_count())
        for frame in profile.frames_of(step)
        if frame.function_address in starts and frame.function_address is not None and frame.module
    }
    for function in wanted:
        body = bodies.get(function)
        if body and (binary := recording.binary_of(body.module, body.build_id)):
            uses = Listing(binary, body, sampled=(), with_sources=False).uses
            if any(uses):
                yield f"{function.label} uses {described(uses)}"
    if bodies:
        has_listing = recording.locator and recording.locator.listings
        listing = "what `nm -S` prints" if has_listing else "a linker map or nm listing"
        yield f"to name them, give --debug-dir, or {listing} with --symbols"
