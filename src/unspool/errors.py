"""The errors that a user can act on."""

from unspool.frames import End


class UnspoolError(Exception):
    """An input or target cannot be used. Its text is one line: what, why and what to do."""

    def __init__(self, subject: object, cause: str, advice: str) -> None:
        super().__init__(f"{subject}: {cause}; {advice}")

    def __reduce__(self) -> tuple[object, ...]:
        """By default, unpickling would call the class with the text alone."""
        return _restored, (type(self), *self.args), vars(self)


def _restored(kind: type[UnspoolError], *arguments: object) -> UnspoolError:
    return kind.__new__(kind, *arguments)


class UnwindError(UnspoolError):
    """A frame has a caller that cannot be found. `end` says why."""

    def __init__(self, function: str, end: End) -> None:
        super().__init__(function, f"its caller cannot be found ({end})", "see docs/output.md")
        self.end = end


class NoDump(UnspoolError):
    """A file among the dumps in a folder is plainly something else, and so no failure."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "it is no dump", "leave it out")
        self.name = name


class FormatError(ValueError):
    """Bytes that do not follow their format. Whoever knows the file's name reports it."""
