"""`report --lines` and `--json`, and what is said of functions with no name."""

import json
import re
from collections import Counter

import pytest

from tests.support import DEMO, binutil, output, unspool
from tests.support.annotating import (
    CALL_OF_HOT,
    CALL_OF_MIX,
    IN_MIX,
    annotated,
    by_address,
    recorded,
)
from tests.support.profiles import profile_of

pytestmark = pytest.mark.usefixtures("shared_cache")
PATHS = {"main parse parse read": 5, "main parse": 2, "main write": 3}


def document(*arguments):
    return json.loads(unspool("report", *arguments, "--json").out)


def test_lines_have_the_samples_of_their_instructions(tmp_path):
    made = recorded("x86_64", tmp_path)
    own = Counter()
    for each in made.hot:
        own[each.line] += made.samples[each.address]
    clock, faults = document(*made.arguments, "--lines")["events"]
    rows = {row["line"]: row for row in clock["lines"]}
    assert {line: rows[line]["self_cost"] for line in own} == own
    assert sum(row["self_cost"] for row in rows.values()) == clock["cost"] == own.total() + 1
    assert rows[CALL_OF_MIX]["total_cost"] == own[CALL_OF_MIX] + own[IN_MIX]
    assert (rows[CALL_OF_HOT]["self_cost"], rows[CALL_OF_HOT]["total_cost"]) == (0, own.total())
    assert (rows[IN_MIX]["function"], rows[IN_MIX]["file"]) == ("mix", f"{tmp_path}/program.c")
    assert (faults["event"], faults["cost"]) == ("page-faults", 1)
    out = unspool("report", *made.arguments, "--lines").out
    share = f"{own[IN_MIX] / clock['cost']:.2%}"
    assert re.search(rf"{share} +{share} +{own[IN_MIX]} +program +program.c:{IN_MIX} +mix\n", out)


def test_code_with_no_lines_is_a_row_for_each_function(tmp_path):
    out, err = unspool("report", *profile_of(tmp_path, PATHS), "--lines", "--top", 1)
    assert re.search(r"50.00% +50.00% +5 .* \? +read\nand 3 more", out)
    assert "no sample has a source line; build with -g" in err
    (tmp_path / "a.folded").write_text("main;parse 3\n")
    assert "-g" not in unspool("report", tmp_path / "a.folded", "--lines").err
    unspool("report", *DEMO, "--lines", "--no-inline", status=2)


def test_files_of_one_name_are_told_apart():
    from unspool.outputs.lines import short_paths

    paths = {"/a/x/io.c": "x/io.c", "/a/y/io.c": "a/y/io.c", "y/io.c": "y/io.c", "/a/b.c": "b.c"}
    assert short_paths(paths) == paths


def test_the_functions_as_json(tmp_path):
    arguments = profile_of(tmp_path, PATHS | {f"main f{n}": 1 for n in range(40)})
    (event,) = document(*arguments)["events"]
    assert (event["event"], event["unit"], event["cost"]) == ("cpu-clock", "samples", 50)
    assert event["ends"] == {"callchain": 50} and len(event["functions"]) == 44
    parse = next(row for row in event["functions"] if row["function"] == "parse")
    figures = "self_cost", "total_cost", "self_share", "total_share", "calls"
    assert [parse[key] for key in figures] == [2, 7, 0.04, 0.14, None]
    (event,) = document(*arguments, "--top", 2)["events"]
    assert [row["function"] for row in event["functions"]] == ["read", "write"]


def test_the_tree_and_the_callers_as_json(tmp_path):
    arguments = profile_of(tmp_path, PATHS)
    (event,) = document(*arguments, "--tree")["events"]
    assert [
        (r["depth"], r["function"], r["self_cost"], r["total_cost"]) for r in event["tree"]
    ] == [
        (0, "app", 0, 10),
        (1, "main", 0, 10),
        (2, "parse", 2, 7),
        (3, "parse", 0, 5),
        (4, "read", 5, 5),
        (2, "write", 3, 3),
    ]
    (parse,) = document(*arguments, "--callers", "parse")["events"][0]["functions"]
    assert {row["function"]: row["cost"] for row in parse["callers"]} == {"main": 7, "parse": 5}
    assert {row["function"]: row["share"] for row in parse["callees"]} == {
        "parse": 0.5,
        "read": 0.5,
    }


def test_json_goes_to_a_file_and_with_no_other_format(tmp_path):
    unspool("report", *DEMO, "--json", "-o", tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text())["events"][0]["cost"] == 932
    for other in ("-o", tmp_path / "a.svg"), ("--format", "firefox"), ("--lines", "--tree"):
        unspool("report", *DEMO, "--json", *other, status=2)


def test_the_table_is_followed_by_what_its_nameless_functions_use(tmp_path):
    made = recorded("x86_64", tmp_path)
    output(binutil("x86_64", "strip"), made.program.file)
    err = unspool("report", *made.arguments).err
    assert f'program+{made.program["greet"]:#x} uses "hello, board"; puts\n' in err


def test_each_side_of_a_comparison_has_its_own_listing(tmp_path):
    made = recorded("x86_64", tmp_path)
    listed = output(binutil("x86_64", "nm"), "-S", made.program.file)
    (tmp_path / "after.txt").write_text(listed)
    (tmp_path / "before.txt").write_text(listed.replace(" hot\n", " old_name\n"))
    output(binutil("x86_64", "strip"), made.program.file)
    listings = [f"--{side}-symbols={tmp_path}/{side}.txt" for side in ("before", "after")]
    out = unspool("diff", made.arguments[0], *made.arguments, *listings, "--json").out
    rows = {row["function"]: row for row in json.loads(out)["functions"]}
    assert rows["old_name"]["self_before"] == rows["hot"]["self_after"] > 0.9
    assert rows["old_name"]["self_after"] == rows["hot"]["self_before"] == 0
    named = annotated(*made.arguments, "hot", "--symbols", tmp_path / "after.txt")
    assert by_address(named, "self_cost") == made.samples
    (tmp_path / "other.txt").write_text("0000000000001234 0000000000000010 T hot\n")
    failed = unspool(
        "annotate", *made.arguments, "hot", "--symbols", tmp_path / "other.txt", status=1
    )
    assert "other.txt is not used" in failed.err
