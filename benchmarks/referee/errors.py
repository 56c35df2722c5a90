"""The one error that the command line reports without a traceback."""


class RefereeError(Exception):
    """Something that the user can put right, such as a missing compiler."""
