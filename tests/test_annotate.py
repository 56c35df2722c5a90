"""`annotate`, against objdump, perf annotate and recordings whose samples are chosen."""

import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.support import DEMO, LIBC_ROWS, binutil, build, demo_program, output, refusal, unspool
from tests.support.annotating import (
    CALL_OF_HOT,
    CALL_OF_MIX,
    IN_MIX,
    SOURCE,
    annotated,
    by_address,
    instructions_of,
    recorded,
)
from tests.support.profiles import profile_of
from tests.support.recording import require_sampling
from tests.support.tools import require_perf, require_row
from unspool.annotation.sources import SourceFiles
from unspool.outputs.branches import margins

pytestmark = pytest.mark.usefixtures("shared_cache")
RELEASED = Path(__file__).with_name("released")


@pytest.fixture
def made(tmp_path):
    return recorded("x86_64", tmp_path)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For tests that change no file."""
    return recorded("x86_64", tmp_path_factory.mktemp("annotated"))


@pytest.mark.rows_take_turns(3)
@pytest.mark.parametrize("row", LIBC_ROWS)
def test_each_instruction_has_its_samples_with_symbols_and_without(row, tmp_path):
    require_row(row)
    made = recorded(row, tmp_path)
    in_hot, start = sum(made.samples.values()), made.program["hot"]
    hot = annotated(*made.arguments, "hot")
    assert by_address(hot, "self_cost") == by_address(hot, "total_cost") == made.samples
    assert by_address(hot, "self_share")[start] == pytest.approx(1 / (in_hot + 1))
    assert hot["total_cost"] == in_hot
    assert by_address(hot, "line").items() >= {each.address: each.line for each in made.hot}.items()
    named = output(binutil(row, "addr2line"), "-fe", made.program.file, *map(hex, made.samples))
    innermost = dict(zip(made.samples, named.splitlines()[::2], strict=True))
    in_mix = {address for address, function in innermost.items() if function == "mix"}
    assert by_address(hot, "inlined").keys() & made.samples == in_mix
    greet = annotated(*made.arguments, "greet")
    assert by_address(greet, "total_cost") == {made.call.address: in_hot}
    assert by_address(greet, "self_cost") == {}
    assert by_address(greet, "target")[made.call.address].startswith("hot")
    assert [(each["line"], each["total_cost"]) for each in greet["lines"]] == [
        (CALL_OF_HOT, in_hot)
    ]

    output(binutil(row, "strip"), made.program.file)
    stripped = annotated(*made.arguments, f"program+{start:#x}")
    assert by_address(stripped, "self_cost") == made.samples
    assert by_address(stripped, "bytes").items() <= by_address(hot, "bytes").items()
    assert not stripped["lines"] and not by_address(stripped, "line")


def test_samples_by_instruction_are_those_of_perf_annotate(tmp_path):
    require_perf()
    require_sampling()
    program = build("x86_64", tmp_path, SOURCE.replace("hot(9)", "hot(300000000)"), "-O2 -g").file
    options = "-e", "cpu-clock:u", "-c", "250000", "-N", "--call-graph", "dwarf,512"
    output("perf", "record", *options, "-o", tmp_path / "perf.data", program)
    options = "--stdio", "--show-nr-samples", "--no-source", "-s", "hot"
    theirs = output("perf", "annotate", "-i", tmp_path / "perf.data", *options)
    rows = re.findall(r"^ *(\d+) +: +([0-9a-f]+):", theirs, re.M)
    expected = {int(address, 16): int(count) for count, address in rows}
    hot = annotated(tmp_path / "perf.data", "hot")
    assert sum(expected.values()) > 100
    assert {int(i["address"], 16): i["self_cost"] for i in hot["instructions"]} == expected


def test_the_text_has_source_inlining_costs_targets_and_branches(shared):
    out = unspool("annotate", *shared.arguments, "hot").out
    whole = sum(shared.samples.values()) + 1
    for address, count in shared.samples.items():
        share = f"{count / whole:.2%}"
        assert re.search(rf"^ *{share} +{share} +{count} +{address:x} ", out, re.M)
    assert re.search(
        rf"program.c:{CALL_OF_MIX}  mix\(n\);\n.*» program.c:{IN_MIX} \[inlined mix\]", out
    )
    assert "/* <script>alert(1)</script> \\x1b[2J */" in out and "\x1b" not in out
    back = next(each for each in shared.hot if re.match(r"jne +(\w+)", each.text))
    assert re.search(rf" {back.address:x} [^\n]*╰─+↑ +jne", out)
    assert re.search(rf" {back.text.split()[1]} [^\n]*╭─+>", out)
    out = unspool("annotate", *shared.arguments, "greet").out
    assert re.search(
        rf"^ +{(whole - 1) / whole:.2%} +{shared.call.address:x} +call .*<hot>$", out, re.M
    )
    assert 'strings: "hello, board"\nimports: puts\n' in out


def test_an_inlined_function_shows_its_own_instructions(shared):
    own = {each.address: shared.samples[each.address] for each in shared.hot if each.line == IN_MIX}
    mix = annotated(*shared.arguments, "mix")
    assert by_address(mix, "bytes").keys() == own.keys()
    assert by_address(mix, "self_cost") == own and mix["self_cost"] == sum(own.values())
    inlined = mix["instructions"][0]["inlined"]
    assert [(each["function"], each["call_line"]) for each in inlined] == [("mix", CALL_OF_MIX)]
    assert (
        f"inlined in hot at {shared.program['hot']:#x}"
        in unspool("annotate", *shared.arguments, "mix").out
    )


def test_a_tail_call_has_the_cost_of_what_it_leads_to():
    jump = instructions_of(demo_program(), "filter")[-1]
    assert "<low_pass>" in jump.text
    stacks = json.loads(f"[{','.join(unspool('script', *DEMO, '--json').out.splitlines())}]")
    beneath = sum("low_pass" in [frame["function"] for frame in s["frames"]] for s in stacks)
    function = annotated(*DEMO, "filter")
    assert by_address(function, "total_cost")[jump.address] == beneath > 100
    assert [i["total_cost"] for i in function["lines"] if i["line"] == jump.line] == [beneath]


def test_under_recursion_an_instruction_counts_a_sample_once():
    stacks = map(json.loads, unspool("script", *DEMO, "--json").out.splitlines())
    expected = Counter()
    for stack in stacks:
        own = [f for f in stack["frames"] if (f["function"], f["kind"]) == ("merge_sort", "call")]
        expected.update({int(f["address"], 16) - 4 * (f["method"] != "context") for f in own})
    assert by_address(annotated(*DEMO, "merge_sort"), "total_cost") == expected


@pytest.mark.parametrize("name", ["sum.callgrind", "sum.pb.gz", "chains.data"])
def test_a_stored_profile_gives_the_same(name, tmp_path):
    unspool("report", *DEMO, "-o", tmp_path / name)
    stored, direct = (
        annotated(tmp_path / name, *DEMO[1:], "merge_sort"),
        annotated(*DEMO, "merge_sort"),
    )
    for key in "self_cost", "total_cost", "text":
        assert by_address(stored, key) == by_address(direct, key)


def test_a_callgrind_file_of_the_first_release_is_annotated():
    stored = annotated(RELEASED / "demo-1.callgrind", *DEMO[1:], "checksum")
    assert by_address(stored, "self_cost") == by_address(annotated(*DEMO, "checksum"), "self_cost")


def test_events_are_not_added(shared):
    assert (
        "--event selects another of page-faults"
        in unspool("annotate", *shared.arguments, "hot").err
    )
    faults = annotated(*shared.arguments, "hot", "--event", "page-faults")
    assert by_address(faults, "self_cost") == {shared.program["hot"]: 1}


def test_a_function_is_found_by_its_start_and_by_a_wildcard(shared):
    assert annotated(*shared.arguments, f"program+{shared.program['hot']:#x}")["function"] == "hot"
    assert annotated(*shared.arguments, "gr*")["function"] == "greet"


def test_a_trace_counts_a_stub_for_its_call_and_tells_when_it_cannot_count(made, tmp_path):
    traced = tmp_path / "run.callgrind"
    unspool("trace", "-o", traced, made.program.file)
    greet = annotated(traced, "greet")
    assert set(by_address(greet, "times").values()) == {1}
    assert sum(by_address(greet, "self_cost").values()) == greet["self_cost"]
    assert sum(by_address(greet, "total_cost").values()) == greet["total_cost"]
    in_loop = next(each.address for each in made.hot if each.line == IN_MIX)
    assert by_address(annotated(traced, "hot"), "times")[in_loop] == 9
    unspool("report", traced, shutil.copy(traced, tmp_path / "b"), "-o", tmp_path / "sum.callgrind")
    assert by_address(annotated(tmp_path / "sum.callgrind", "hot"), "times")[in_loop] == 18

    out, err = unspool("annotate", traced, "hot", "--focus", "greet", "--json")
    (hot,) = json.loads(out)["functions"]
    assert "only lines have counts" in err
    assert {each["self_cost"] for each in hot["instructions"]} == {None}
    in_mix = 9 * sum(each.line == IN_MIX for each in made.hot)
    assert [each["self_cost"] for each in hot["lines"] if each["line"] == IN_MIX] == [in_mix]
    assert "leave out --event" in refusal("annotate", traced, "hot", "--event", "calls")


def _source_of(*arguments):
    out, err = unspool("annotate", *arguments, "greet", "--json", "--event", "cpu-clock")
    return json.loads(out)["functions"][0]["lines"][0]["source"], err


def test_sources_come_from_a_folder_that_is_given_or_from_the_sysroot(made, tmp_path):
    source = tmp_path / "program.c"
    assert _source_of(*made.arguments)[0] == "    hot(9);"
    moved = tmp_path / "checkout" / tmp_path.name / "program.c"
    moved.parent.mkdir(parents=True)
    source.rename(moved)
    (tmp_path / "checkout/program.c").write_text("another file of that name\n" * 30)
    text, err = _source_of(*made.arguments)
    assert text is None and f"no source was found for {source}; give its folder" in err
    text, err = _source_of(*made.arguments, "--source-dir", tmp_path / "checkout")
    assert text == "    hot(9);" and "warning" not in err
    in_sysroot = made.program.sysroot / str(source)[1:]
    in_sysroot.parent.mkdir(parents=True)
    moved.rename(in_sysroot)
    assert _source_of(*made.arguments)[0] == "    hot(9);"


def test_a_source_that_may_not_be_the_build_s_gets_a_warning(made, tmp_path):
    source, built = tmp_path / "program.c", made.program.file.stat().st_mtime
    os.utime(source, (built + 1, built + 1))
    text, err = _source_of(*made.arguments)
    assert text == "    hot(9);"
    assert err.count(f"{source} is newer than the build of /bin/program") == 1
    (tmp_path / "old").mkdir()
    (tmp_path / "old/program.c").write_text(SOURCE.replace("hot(9)", "hot(9 /* as built */)"))
    assert "as built" in _source_of(*made.arguments, "--source-dir", tmp_path / "old")[0]
    source.write_text("too short\n")
    os.utime(source, (built - 1, built - 1))
    text, err = _source_of(*made.arguments)
    assert text is None and "so it is not the one that was compiled" in err


def test_a_source_that_is_no_plain_text_costs_nothing_else(made, tmp_path):
    source = tmp_path / "program.c"
    source.write_bytes(
        SOURCE.replace("hot(9);", "hot(9); \f\xe9").replace("\n", "\r\n").encode("latin-1")
    )
    assert _source_of(*made.arguments)[0] == "    hot(9); \\x0c\ufffd"
    source.unlink()
    os.mkfifo(source)
    assert _source_of(*made.arguments)[0] is None


def test_what_has_no_code_is_shown_by_address_with_the_reason(tmp_path):
    arguments = profile_of(tmp_path, {"a b": 3, "a": 1})
    out, err = unspool("annotate", *arguments, "b")
    assert re.search(r"75.00% +75.00% +3 +ffffffff81000014$", out, re.M)
    assert "b is the kernel's" in err


def test_what_cannot_be_annotated_gets_one_line(tmp_path):
    assert "did you mean merge_sort" in refusal("annotate", *DEMO, "merge_srot")
    assert "no such folder; check --source-dir" in refusal(
        "annotate", *DEMO, "filter", "--source-dir", tmp_path / "absent"
    )
    (tmp_path / "a.folded").write_text("main;parse 3\n")
    assert "neither lines nor addresses" in refusal("annotate", tmp_path / "a.folded", "parse")
    err = unspool("annotate", DEMO[0], "filter", "--sysroot", tmp_path, status=1).err
    assert "/bin/sensors" in err and "was not found" in err


def test_loops_nest_and_every_branch_has_a_mark():
    assert margins(6, {3: 1, 4: 0}) == ["╭──>", "│╭─>", "││  ", "│╰─↑", "╰──↑", "    "]
    far = margins(500, {0: 499, 499: 499})
    assert (far[0].strip(), far[250].strip(), ">" in far[499]) == ("↓", "", True)


def test_a_file_of_the_same_name_is_not_taken_for_a_source_without_cause(tmp_path, caplog):
    for name in "one/util.c", "two/util.c", "copy/util.c", "copy/cmp.rs":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    files = SourceFiles([tmp_path / "one", tmp_path / "two"], [])
    assert [files.text(f"/gone/{n}/util.c", 1, None) for n in ("two", "one")] == [
        "two/util.c",
        "one/util.c",
    ]
    files = SourceFiles([tmp_path / "copy"], [])
    assert files.text(f"{tmp_path}/one/util.c", 1, None) == "one/util.c"
    assert files.text("/rustc/0a1b/library/core/src/cmp.rs", 1, None) is None
    assert files.text("/gone/a/util.c", 1, None) == "copy/util.c" and not caplog.text
    files.text("/gone/b/util.c", 1, None)
    assert "is taken for both /gone/a/util.c and /gone/b/util.c" in caplog.text


def test_the_name_of_the_output_may_imply_json(tmp_path):
    unspool("annotate", *DEMO, "filter", "-o", tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text())["functions"][0]["function"] == "filter"
    unspool("annotate", *DEMO, "filter", "-o", tmp_path / "a.html", status=2)
