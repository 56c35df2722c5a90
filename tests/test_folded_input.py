"""Folded stacks as input, as unspool, other tools and people save them."""

import gzip

import pytest

from tests.support import DEMO, refusal, unspool

PLAIN = "app;main 1\napp;main;operator new(unsigned long) 2\napp;main;parse;read 5\n"
SAVED = {
    "crlf": PLAIN.replace("\n", "\r\n").encode(),
    "bom": PLAIN.encode("utf-8-sig"),
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
    "blank lines and comments": ("\n# run 2\n" + PLAIN.replace("\n", "  \n \n")).strip().encode(),
    "tabs and spaces": PLAIN.replace(" 5", "\t5").replace(";", "; ").encode(),
    "suffixes": PLAIN.replace("parse;read", "parse_[i];read_[k]").encode(),
    "repeats": (PLAIN.replace(" 5", " 4") + "app;main;parse;read 1.0\napp;idle 0\n").encode(),
}


def _folded(data):
    return unspool("report", "-", "--format=folded", stdin=data)


@pytest.mark.parametrize("form", SAVED)
def test_forms_of_one_file(form):
    out, err = _folded(SAVED[form])
    assert out == PLAIN and "warning" not in err


def test_our_own_output_comes_back_the_same(tmp_path):
    unspool("report", *DEMO, "-o", path := tmp_path / "demo.folded")
    assert _folded(path.read_bytes()).out == path.read_text()
    direct, again = (unspool("report", *source).out.splitlines()[2:] for source in (DEMO, [path]))
    assert [(*row[:3], row[-1]) for row in map(str.split, again)] == [
        (*row[:3], row[-1]) for row in map(str.split, direct)
    ]


@pytest.mark.parametrize(
    ("text", "functions"),
    [
        ("app;_start;f 1\n", {"_start", "f"}),
        ("app;[stack-truncated];f 1\n", {"f"}),
        ("main;f 1\n", {"main", "f"}),
        ("__libc_start_main;main 1\n", {"__libc_start_main", "main"}),
    ],
)
def test_the_first_name_is_a_command_only_before_a_root(text, functions):
    rows = unspool("report", "-", stdin=text.encode()).out.splitlines()[2:]
    assert {row.split()[-1] for row in rows} == functions
    assert _folded(text.encode()).out == text


def test_fractions_keep_their_proportions():
    out, err = _folded(b"a 0.25\nb 2\n")
    assert out == "a 25\nb 200\n" and "multiplied by 100" in err


def test_a_bad_line_does_not_cost_the_rest():
    out, err = _folded(b"a\xff\x1b 1\nb;c\nd 2\n")
    assert out == "a\\xff\\x1b 1\nd 2\n" and "line 2" in err


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"Dear reader,\nhello\n", "line 1 is no folded stack"),
        (b"\n# nothing\n", "no samples"),
        (PLAIN.encode("utf-16"), "UTF-8"),
        (b"a;b 1 2\na;c 3 4\n", "two counts"),
        (SAVED["gzip"][:-12], "damaged"),
        (gzip.compress(b"PERFILE2\0", mtime=0), "decompress"),
    ],
)
def test_what_is_no_folded_file(data, cause, tmp_path):
    (path := tmp_path / "x").write_bytes(data)
    assert cause in refusal("report", path)


@pytest.mark.parametrize("command", ["script", "report --format=perf", "report --format=gmon"])
def test_what_needs_samples_says_so(command, tmp_path):
    (path := tmp_path / "x").write_text(PLAIN)
    assert "needs samples" in refusal(*command.split(), path, "-o", tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]
