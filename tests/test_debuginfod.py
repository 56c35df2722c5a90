"""Fetching binaries and debug files from a server that the test runs on the loopback address."""

import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.support import Program, unspool
from tests.support.chain import chain, in_leaf
from tests.support.placing import NAMES, split_debug


class Server(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}
        self.asked: list[str] = []
        self.withheld = 0  # bytes that are promised and not sent

    def offer(self, program: Program, kind: str, file: Path, under: str = "") -> None:
        self.files[f"{under}/buildid/{program.build_id.hex()}/{kind}"] = file.read_bytes()
        file.unlink()


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        self.server.asked.append(self.path)
        if (data := self.server.files.get(self.path)) is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(data) + self.server.withheld))
        self.end_headers()
        self.wfile.write(data)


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


def test_a_broken_download_is_reported_and_not_kept(
    server: Server, program: Program, home: Path
) -> None:
    server.offer(program, "executable", program.file)
    server.withheld = 100
    err = unspool("report", "-", stdin=in_leaf(program).as_file()).err
    assert f"warning: {server.url}" in err and "missing-binary" in err
    assert [path for path in home.rglob("*") if path.is_file()] == []
