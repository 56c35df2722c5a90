"""The progress bar. rich is slow to import, so import this only once a bar is wanted."""

from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TimeRemainingColumn,
)


def _bar(label: str, amount: ProgressColumn, redirect_stdout: bool, auto_refresh: bool) -> Progress:
    """On standard error. It leaves nothing behind."""
    return Progress(
        label,
        BarColumn(),
        amount,
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=redirect_stdout,
        auto_refresh=auto_refresh,
    )


def bar_of_bytes(label: str, redirect_stdout: bool = True, auto_refresh: bool = True) -> Progress:
    return _bar(label, DownloadColumn(), redirect_stdout, auto_refresh)


def bar_of_files(label: str, total: int) -> Progress:
    """It has no thread to draw it, since workers may yet be forked."""
    bar = _bar(label, MofNCompleteColumn(), redirect_stdout=False, auto_refresh=False)
    bar.add_task("", total=total)
    return bar
