from collections.abc import Callable

from unspool.frames import Frame
from unspool.walk.site import Site, Step
from unspool.walk.walker import Walker

class KnownFrames:
    def __init__(
        self,
        walker: Walker,
        frames_at: Callable[[Step], tuple[Frame, ...]],
        lasts: Callable[[Site], bool],
        name: str,
        /,
    ) -> None:
        """What `frames_at` gives is kept under `name`, for the sites where it `lasts`."""
    def frames(self, number: int) -> tuple[Frame, ...]:
        """Of a step, innermost first."""
