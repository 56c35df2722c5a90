"""The errors that a user can act on."""


class UnspoolError(Exception):
    """An input or target cannot be used. Its text is one line: what, why and what to do."""

    def __init__(self, subject: object, cause: str, advice: str) -> None:
        super().__init__(f"{subject}: {cause}; {advice}")


class FormatError(ValueError):
    """Bytes that do not follow their format. Whoever knows the file's name reports it."""
