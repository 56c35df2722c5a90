"""Where the guesses began in the stacks that end as `guessed`, for the summary."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from unspool.frames import End, Method
from unspool.memo import Memo
from unspool.sources.recording import SampledRecording


class Causes(NamedTuple):
    """How many samples each step is to blame for. Of a sample's, the innermost is."""

    in_lacking_files: Counter[int]  # in a file that is missing or does not match
    others: Counter[int]  # of the samples with no such frame: where a guess began


def causes_of_guesses(recording: SampledRecording) -> Causes:
    profile, methods = recording.profile.whole, recording.walker.methods()

    def lacks_file(step: int) -> bool:
        site = recording.walker.step(step).site
        return bool(site and site.lacks_file())

    causes, lacking, samples = Causes(Counter(), Counter()), Memo(lacks_file), Counter[int]()
    for stacks in profile.tally.by_task(by_period=False).values():
        samples.update(stacks)
    for stack, count in samples.items():
        if profile.stacks.end(stack) is not End.GUESSED:
            continue
        steps = profile.stacks.steps(stack)
        if blamed := [step for step in steps if lacking[step]]:
            causes.in_lacking_files[blamed[0]] += count
            continue
        # Beside a scan, steps by frame pointer are seldom the doubtful ones: a JIT's are sound.
        for method in Method.SCAN, Method.FRAME_POINTER:
            if blamed := [below for below, step in pairwise(steps) if methods[step] is method]:
                causes.others[blamed[0]] += count
                break
    return causes


def advice_on_guesses(recording: SampledRecording) -> str:
    causes = causes_of_guesses(recording)
    if causes.in_lacking_files.total() > causes.others.total():
        return "frames may be missing, as the way through a file that unspool lacks was guessed"
    functions = Counter[str]()
    for step, count in causes.others.items():
        frame = recording.profile.whole.frames_of(step)[-1]
        functions[f"{frame.label} ({frame.module or 'no mapping'})"] += count
    if not functions:
        return "frames may be missing"
    ((where, _),) = functions.most_common(1)
    return (
        f"frames may be missing; most guesses began in {where}, "
        "whose return address is overwritten, or else lies where no table or code tells"
    )
