"""One request to a debuginfod server, within the limits that its clients' variables set."""

import os
import time
from base64 import b64encode
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, IncompleteRead
from pathlib import Path
from typing import BinaryIO
from urllib import request
from urllib.error import HTTPError
from urllib.parse import unquote_to_bytes, urlsplit

from unspool import __version__
from unspool.binary.elf import ElfFile
from unspool.cache import written_once
from unspool.errors import FormatError

_DEFAULTS = {"TIMEOUT": 90, "MAXTIME": 0, "MAXSIZE": 16 << 30}
_UNLIMITED_SECONDS, _UNLIMITED_BYTES = 1 << 21, 1 << 62
_PROGRESS = 100 << 10  # bytes, which must come within each timeout
_TOO_LARGE = "is larger than DEBUGINFOD_MAXSIZE"
_HANDLERS = (  # no FTP and no files, wherever a redirection points
    request.ProxyHandler,
    request.UnknownHandler,
    request.HTTPHandler,
    request.HTTPSHandler,
    request.HTTPDefaultErrorHandler,
    request.HTTPRedirectHandler,
    request.HTTPErrorProcessor,
)


class Absent(Exception):
    """The server does not have the file."""


class Refused(Exception):
    """This file cannot be had, but another may. The text follows its name."""


class Unusable(Exception):
    """It is no use to ask this server again."""


def _limit(name: str, unlimited: int) -> int:
    text = os.environ.get(f"DEBUGINFOD_{name}")
    try:
        value = int(text) if text else _DEFAULTS[name]
    except ValueError:
        raise Unusable(f"DEBUGINFOD_{name} is not a whole number") from None
    return value if 0 < value < unlimited else unlimited


def _request(url: str, most: int) -> request.Request:
    """The user's headers and password do not follow a redirection."""
    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    headers = {"User-Agent": f"unspool/{__version__}", "X-DEBUGINFOD-MAXSIZE": str(most)}
    made = request.Request(parts._replace(netloc=host).geturl(), headers=headers)
    lines = [f"Authorization: Basic {b64encode(unquote_to_bytes(user)).decode()}"] if user else []
    if file := os.environ.get("DEBUGINFOD_HEADERS_FILE"):
        lines += Path(file).read_text("latin-1").splitlines()
    for name, _, value in (line.partition(":") for line in lines):
        if value.strip():
            made.add_unredirected_header(name.strip(), value.strip())
    return made


def _copy(response: HTTPResponse, file: BinaryIO, most: int, timeout: int) -> None:
    end = time.monotonic() + _limit("MAXTIME", _UNLIMITED_SECONDS)
    goal, due = _PROGRESS, time.monotonic() + timeout
    while data := response.read1(1 << 20):
        file.write(data)
        size, now = file.tell(), time.monotonic()
        if size + (response.length or 0) > most:
            raise Refused(_TOO_LARGE)
        if now > end:
            raise Refused("takes longer than DEBUGINFOD_MAXTIME")
        if size >= goal:
            goal, due = size + _PROGRESS, now + timeout
        elif now > due:
            raise TimeoutError("timed out")
    if response.length:
        raise IncompleteRead(b"", response.length)
    file.flush()


def download(url: str, build_id: str | None, path: Path, retries: int = 2) -> int:
    """Writes `path` only if all of the file has come, and returns its size.

    With a `build_id`, it must be an ELF file that has this one.
    """
    most, timeout = _limit("MAXSIZE", _UNLIMITED_BYTES), _limit("TIMEOUT", _UNLIMITED_SECONDS)
    opener = request.OpenerDirector()
    for handler in _HANDLERS:
        opener.add_handler(handler())
    try:
        with opener.open(_request(url, most), timeout=timeout) as response:
            path.parent.mkdir(parents=True, exist_ok=True)
            with written_once(path) as file:
                _copy(response, file, most, timeout)
                if build_id and ElfFile.open(Path(file.name)).build_id != build_id:
                    raise Refused("came with another build-id")
                return file.tell()
    except FormatError:
        raise Refused("came as something other than an ELF file") from None
    except HTTPError as error:
        if error.code == HTTPStatus.NOT_FOUND:
            raise Absent from None
        too_large = error.code == HTTPStatus.NOT_ACCEPTABLE
        raise Refused(_TOO_LARGE if too_large else f"was refused (HTTP {error.code})") from None
    except (OSError, HTTPException, ValueError) as error:
        # A busy server drops a connection now and then, as when a fleet's workers all start.
        if retries and isinstance(getattr(error, "reason", error), ConnectionResetError):
            return download(url, build_id, path, retries - 1)
        raise Unusable(ascii(str(error))[1:-1]) from None
