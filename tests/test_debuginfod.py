"""Fetching binaries and debug files from a server that the test runs on the loopback address."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from email.message import Message
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support import Program, unspool
from tests.support.annotating import recorded
from tests.support.chain import chain, in_leaf
from tests.support.placing import NAMES, moved, split_debug


class Server(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}
        self.asked: list[str] = []
        self.headers: list[Message] = []
        self.moved: dict[str, str] = {}  # the beginning of a path, and where that leads
        self.lacking = 404
        self.pause = 0.0  # after each 100 bytes
        self.withheld = 0  # bytes that are promised and not sent
        self.drops = 0  # connections that are yet to be closed with no answer

    def offer(self, program: Program, kind: str, file: Path, under: str = "") -> None:
        self.files[f"{under}/buildid/{program.build_id.hex()}/{kind}"] = file.read_bytes()
        file.unlink()


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        self.server.asked.append(self.path)
        self.server.headers.append(self.headers)
        if self.server.drops:
            self.server.drops -= 1
            return
        under, _, rest = self.path.partition("/buildid")
        if under in self.server.moved:
            self.send_response(302)
            self.send_header("Location", f"{self.server.moved[under]}/buildid{rest}")
            self.end_headers()
            return
        if (data := self.server.files.get(self.path)) is None:
            self.send_error(self.server.lacking)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(data) + self.server.withheld))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            for at in range(0, len(data), 100):
                self.wfile.write(data[at : at + 100])
                time.sleep(self.server.pause)


@pytest.fixture
def server(monkeypatch: pytest.MonkeyPatch) -> Iterator[Server]:
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("DEBUGINFOD_URLS", server.url)
        yield server
        server.shutdown()


@pytest.fixture
def program(tmp_path: Path) -> Program:
    return chain("x86_64", tmp_path, flags="-g")


def _functions(program: Program) -> list[str | None]:
    return in_leaf(program).unwind("--sysroot", program.sysroot)[0].functions


def test_both_files_are_fetched_once(server: Server, program: Program, tmp_path: Path) -> None:
    server.offer(program, "debuginfo", split_debug(program, tmp_path / "debug"))
    server.offer(program, "executable", program.file)
    assert _functions(program) == _functions(program) == NAMES
    assert sorted(server.asked) == sorted(server.files)


def test_a_dropped_connection_is_tried_again(server: Server, program: Program) -> None:
    server.offer(program, "executable", program.file)
    server.drops = 2
    assert _functions(program) == NAMES


def test_downloads_count_towards_the_bound_of_the_cache(
    server: Server, program: Program, tmp_path: Path, home: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("UNSPOOL_CACHE_SIZE", "1K")
    (downloads := home / ".cache/unspool/debuginfod-1").joinpath("ab12").mkdir(parents=True)
    test_both_files_are_fetched_once(server, program, tmp_path)
    assert [path.name for path in downloads.iterdir()] == [program.build_id.hex()]


def test_nothing_is_asked_for_what_is_at_hand(server: Server, program: Program) -> None:
    assert (_functions(program), server.asked) == (NAMES, [])


def test_a_wrong_file_is_passed_over_for_the_next_servers(
    server: Server, program: Program, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    server.offer(program, "executable", program.file, "/right")
    server.offer(program, "executable", chain("x86_64", tmp_path, "nop").file)
    assert _functions(program) == [None]
    monkeypatch.setenv("DEBUGINFOD_URLS", f"{server.url}/none {server.url} {server.url}/right/")
    assert _functions(program) == NAMES


def _failure(program: Program, home: Path) -> str:
    """The warnings of a run that must get nothing, and keep nothing."""
    err = unspool("report", "-", stdin=in_leaf(program).as_file()).err
    assert "missing-binary" in err
    assert [path for path in home.rglob("*") if path.is_file()] == []
    return err


def test_a_broken_download_is_reported_and_not_kept(
    server: Server, program: Program, home: Path
) -> None:
    server.offer(program, "executable", program.file)
    server.withheld = 100
    assert f"warning: {server.url}" in _failure(program, home)


def test_what_is_not_the_file_is_reported_and_not_kept(
    server: Server, program: Program, home: Path, tmp_path: Path
) -> None:
    server.offer(program, "executable", chain("x86_64", tmp_path, "nop").file)
    assert "came with another build-id" in _failure(program, home)
    server.files = dict.fromkeys(server.files, b"<html>Please log in</html>")
    assert "other than an ELF file" in _failure(program, home)
    server.files, server.lacking = {}, 403
    assert "was refused (HTTP 403)" in _failure(program, home)


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("MAXSIZE=1000", "larger than DEBUGINFOD_MAXSIZE"),
        ("MAXTIME=1", "longer than DEBUGINFOD_MAXTIME"),
        ("TIMEOUT=1", "timed out"),
        ("TIMEOUT=soon", "DEBUGINFOD_TIMEOUT is not a whole number"),
    ],
)
def test_limits(
    setting: str,
    said: str,
    server: Server,
    program: Program,
    home: Path,
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    server.offer(program, "executable", program.file)
    server.pause = 0.1
    monkeypatch.setenv(*f"DEBUGINFOD_{setting}".split("="))
    assert said in _failure(program, home)


def test_a_miss_is_remembered_for_ten_minutes(server: Server, program: Program, home: Path) -> None:
    kept = moved(program.file, home / "kept")
    assert _functions(program) == [None]
    server.offer(program, "executable", kept)
    assert (_functions(program), len(server.asked)) == ([None], 1)
    for miss in home.rglob("executable.missing-*"):
        os.utime(miss, (time.time() - 601,) * 2)
    assert _functions(program) == NAMES


def test_credentials_go_to_the_server_but_do_not_follow_a_redirection(
    server: Server, program: Program, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    server.offer(program, "executable", program.file, "/store")
    server.moved[""] = f"{server.url}/store"
    (tmp_path / "headers").write_text("X-Token: open sesame\n\n")
    monkeypatch.setenv("DEBUGINFOD_HEADERS_FILE", str(tmp_path / "headers"))
    monkeypatch.setenv("DEBUGINFOD_URLS", server.url.replace("//", "//Aladdin:open%20sesame@"))
    assert _functions(program) == NAMES
    assert [(each["X-Token"], each["Authorization"]) for each in server.headers] == [
        ("open sesame", "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="),  # the example of RFC 7617
        (None, None),
    ]


@pytest.mark.parametrize("scheme", ["ftp", "file"])
def test_a_redirection_leads_only_to_http(
    scheme: str, server: Server, program: Program, home: Path, tmp_path: Path
) -> None:
    moved(program.file, tmp_path / f"buildid/{program.build_id.hex()}/executable")
    server.moved[""] = f"file://{tmp_path}" if scheme == "file" else f"ftp{server.url[4:]}"
    said = "HTTP 302" if scheme == "file" else "unknown url type: ftp"
    assert said in _failure(program, home)


def test_a_folder_a_bare_host_and_the_cache_of_other_clients(
    server: Server, program: Program, home: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    entry = f"{program.build_id.hex()}/executable"
    file = moved(program.file, home / ".cache/debuginfod_client" / entry)
    assert (_functions(program), server.asked) == (NAMES, [])
    file = moved(file, tmp_path / "buildid" / entry)
    monkeypatch.setenv("DEBUGINFOD_URLS", f"file://{tmp_path}/")
    assert _functions(program) == NAMES
    server.offer(program, "executable", file)
    monkeypatch.setenv("DEBUGINFOD_URLS", f"ima:ignore {server.url.removeprefix('http://')}")
    assert _functions(program) == NAMES


def test_a_short_build_id_that_perf_has_padded(server: Server, tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path, flags="-g -Wl,--build-id=md5")
    server.offer(program, "executable", program.file)
    program.build_id += bytes(4)
    assert _functions(program) == NAMES


def test_a_source_is_fetched_once_and_preferred_to_one_that_was_edited(server, tmp_path):
    (folder := tmp_path / "a b").mkdir()
    made, source = recorded("x86_64", folder), folder / "program.c"
    url = f"/buildid/{made.program.build_id.hex()}/source{quote(str(source))}"
    server.files[url] = source.read_bytes()
    source.write_text("edited\n" * 30)
    os.utime(source, (time.time() + 9,) * 2)
    for _ in range(2):
        out, err = unspool("annotate", *made.arguments, "greet")
        assert "hot(9);" in out and "newer" not in err
    assert server.asked == [url]
