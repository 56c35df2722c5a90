"""The errors that a user can act on."""

from unspool.frames import End


class UnspoolError(Exception):
    """An input or target cannot be used. Its text is one line: what, why and what to do."""

    def __init__(self, subject: object, cause: str, advice: str) -> None:
        super().__init__(f"{subject}: {cause}; {advice}")


class UnwindError(UnspoolError):
    """A frame has a caller that cannot be found. `end` says why."""

    def __init__(self, function: str, end: End) -> None:
        super().__init__(function, f"its caller cannot be found ({end})", "see docs/output.md")
        self.end = end


class FormatError(ValueError):
    """Bytes that do not follow their format. Whoever knows the file's name reports it."""
