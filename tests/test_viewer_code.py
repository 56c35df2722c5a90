"""The page's Code tab, on a recording of 11,000 samples whose instructions are chosen."""

import base64
import re
import zlib
from collections import Counter
from functools import partial

import pytest
from selenium.webdriver import Keys

import unspool as library
from tests.support import DEMO, binutil, build, output, unspool
from tests.support.annotating import CALL_OF_HOT, CALL_OF_MIX, IN_MIX, LOOP, recorded
from tests.support.viewing import page_of
from unspool.outputs import page_code
from unspool.outputs.page_listing import instructions_of
from unspool.reports import library as reading_library
from unspool.reports.request import Request

pytestmark = pytest.mark.usefixtures("shared_cache")
SELF, TOTAL, TIMES, ADDRESS, TEXT, ORIGIN = 0, 1, 2, 3, 5, 6  # the cells of an instruction
IN_SOURCE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return recorded("x86_64", tmp_path_factory.mktemp("program"), times=200)


@pytest.fixture(scope="module")
def with_source(made, tmp_path_factory):
    return page_of(tmp_path_factory.mktemp("page"), *made.arguments, "--with-source")


def shares(made, counts):
    whole = sum(made.samples.values()) + 200
    return {key: f"{count / whole:.2%}" for key, count in counts.items()}


def column(page, cell):
    """By address, where it is not blank."""
    rows = page.code_rows("#machine")
    return {int(row[ADDRESS], 16): row[cell] for row in rows if row[cell]}


def lines(page):
    return {int(row[2]): row for row in page.code_rows("#source") if row[1:]}


def unpacked(page):
    """All that it holds, with what is compressed inflated."""
    text = page.read_text()
    blobs = re.findall(r'octet-stream">([^<]*)', text)
    pieces = (zlib.decompress(base64.b64decode(line)) for blob in blobs for line in blob.split())
    return text.encode() + b"".join(pieces)


def test_source_stands_beside_instructions_and_stays_text(made, with_source, visit):
    assert sum(made.samples.values()) > 10_000
    page = visit(with_source, "#tab=code")
    assert column(page, SELF) == column(page, TOTAL) == shares(made, made.samples)
    assert page["#code-name"].text == "hot"
    inlined = {at for at, origin in column(page, ORIGIN).items() if origin.endswith("» mix")}
    assert inlined == {each.address for each in made.hot if each.line == IN_MIX}
    by_line = Counter()
    for each in made.hot:
        by_line[each.line] += made.samples[each.address]
    expected, shown = shares(made, by_line), lines(page)
    assert {line: row[SELF] for line, row in shown.items() if row[SELF]} == expected
    assert shown[CALL_OF_MIX][TOTAL] == expected[IN_MIX]
    assert shown[IN_MIX][3] == f"sink = n * 7; /* {IN_SOURCE} \\x1b[2J */"
    assert page["#source-cursor .number"].text == str(LOOP)  # the hottest
    in_loop = [f"{each.address:x}" for each in made.hot if each.line == LOOP]
    assert page.texts("#machine .marked .address") == in_loop

    back = next(each for each in made.hot if each.text.startswith("jne"))
    assert len(page.texts("#machine path")) == sum(each.text.startswith("j") for each in made.hot)
    page.driver.find_element("xpath", "//button[text()='↑']").click()
    assert page["#machine-cursor .address"].text == back.text.split()[1]
    assert page["#source-cursor .number"].text == str(IN_MIX)

    page.choose("#event", "page-faults")
    assert column(page, SELF) == {made.hot[0].address: "100.00%"}


def test_a_caller_an_inlined_function_and_the_filters(made, with_source, visit):
    page, in_hot = visit(with_source), sum(made.samples.values())
    page.choose_function("greet")
    page["#to-code"].click()
    called = shares(made, {made.call.address: in_hot})
    assert (column(page, SELF), column(page, TOTAL)) == ({}, called)
    assert lines(page)[CALL_OF_HOT][TOTAL] == called[made.call.address]
    view = page.view
    page["#machine"].send_keys(Keys.ENTER)  # the cursor is on the call
    assert column(page, SELF) == shares(made, made.samples)

    page.choose_function("mix")
    own = {each.address: made.samples[each.address] for each in made.hot if each.line == IN_MIX}
    assert column(page, SELF) == shares(made, own)
    assert page.texts("#machine .code-row:not(.foreign) .address") == [f"{at:x}" for at in own]
    assert page["#body"].text.startswith("in hot")

    assert column(page.go(f"{view}&hide=hot&hide=mix"), SELF) == called
    page.go(f"{view}&event=page-faults").code_rows("#machine")
    assert page["#code-notes"].text == "It has no samples in this choice."


def test_source_text_goes_in_only_with_its_flag(made, with_source, tmp_path, visit):
    assert IN_SOURCE.encode() in unpacked(with_source)
    plain = page_of(tmp_path, *made.arguments)
    assert b"sink = n" not in unpacked(plain) and b"jne 0x" in unpacked(plain)
    page = visit(plain, "#tab=code")
    assert column(page, SELF) == shares(made, made.samples)
    assert lines(page)[LOOP][3] == "" and "--with-source" in page["#code-notes"].text

    bare = page_of(tmp_path, *made.arguments, "--no-code")
    assert b"jne 0x" not in unpacked(bare)
    page = visit(bare, "#tab=code")
    assert lines(page)[LOOP][SELF] and "with no instructions" in page["#code-notes"].text
    for wrong in ["--with-source"], ["--source-dir", tmp_path, "-o", bare]:
        unspool("report", *made.arguments, *wrong, status=2)


def test_a_trace_has_exact_counts_until_a_filter(made, tmp_path, visit):
    unspool("trace", "-o", tmp_path / "trace.html", made.program.file)
    page = visit(tmp_path / "trace.html", "#tab=code&search=^hot$")
    page.choose_function("hot")
    times = column(page, TIMES)
    assert times[made.hot[0].address] == "1"
    assert {times[each.address] for each in made.hot if each.line == IN_MIX} == {"9"}
    assert column(page.go(f"{page.view}&focus=greet"), TIMES) == {}
    assert lines(page)[IN_MIX][SELF] and "whole of a trace" in page["#code-notes"].text


def test_a_function_with_no_name_shows_what_it_uses(tmp_path, visit):
    made = recorded("x86_64", tmp_path)
    output(binutil("x86_64", "strip"), made.program.file)
    page, label = visit(page_of(tmp_path, *made.arguments)), f"program+{made.program['greet']:#x}"
    assert f'{label} "hello, board" puts' in page.texts("#costs td.name")
    page.choose_function(label)
    assert page.texts("#details .uses") == ['Strings "hello, board"', "Imports puts"]
    page["#to-code"].click()
    assert list(column(page, TOTAL)) == [made.call.address]


def test_the_cheapest_functions_give_way_to_the_size_of_a_mail(tmp_path, monkeypatch, visit):
    monkeypatch.setattr(page_code, "_PIECE", 1)
    monkeypatch.setattr(page_code, "_MAILABLE", 0)
    library.Session(sysroot=DEMO[-1]).profile(DEMO[0]).write(tmp_path / "small.html")
    page = visit(tmp_path / "small.html", "#tab=code")
    page.choose_function("process_batch")
    assert page.code_rows("#machine")
    page.choose_function("by_strength")
    assert lines(page) and "try unspool annotate" in page["#code-notes"].text


def test_the_library_takes_a_page_s_code_from_an_archive(made, tmp_path):
    unspool("archive", *made.arguments, "-o", tmp_path / "all.tar")
    theirs = page_of(tmp_path, tmp_path / "all.tar", "--with-source")
    library.Session().profile(tmp_path / "all.tar").write(tmp_path / "a.html", with_source=True)
    assert (tmp_path / "a.html").read_text() == theirs.read_text()
    assert IN_SOURCE.encode() in unpacked(theirs)


def test_forks_write_the_same_page_and_a_failure_costs_one_function(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(page_code, "_PIECE", 1)
    profile = library.Session(sysroot=DEMO[-1]).profile(DEMO[0])
    profile.write(tmp_path / "alone.html")
    monkeypatch.setattr(reading_library, "Request", partial(Request, cores=3))
    profile.write(tmp_path / "shared.html")
    assert (tmp_path / "shared.html").read_text() == (tmp_path / "alone.html").read_text()

    def failing(listing, counts):
        return {}["fault"] if listing.label == "checksum" else instructions_of(listing, counts)

    monkeypatch.setattr(page_code, "instructions_of", failing)
    profile.write(tmp_path / "most.html")
    index = re.search(rb'"bodies":.*?"withSource"', unpacked(tmp_path / "most.html"))[0]
    assert b'"merge_sort"' in index and b'"checksum"' not in index
    assert caplog.text.count("/bin/sensors: some of its code cannot be listed") == 1


def test_the_search_the_filter_keys_and_the_url_follow_what_is_shown(tmp_path, visit):
    path = page_of(tmp_path, *DEMO, "--with-source")
    page = visit(path, "#tab=code")
    page.code_rows("#machine")
    assert page["#body"].text.startswith("in merge_sort")
    texts = "[...document.querySelectorAll('#machine .text')]"
    assert page.driver.execute_script(
        f"return {texts}.every((e) => e.scrollWidth <= e.clientWidth)"
    )
    page.press("F")
    assert page.texts(".chip .name") == ["merge"]

    page.go("#tab=code").press("/", "^clamp$", Keys.ENTER)
    page.code_rows("#machine")
    hosts = [text.split(" · ")[0] for text in page.texts("#body option")]
    assert hosts == ["in low_pass", "in filter"]
    page.choose("#body", page["#body option:last-child"].get_property("value"))
    page = visit(path, page.view)
    assert any("<low_pass>" in row[TEXT] for row in page.code_rows("#machine"))
    page.press("H")
    assert page.code_rows("#machine") == [] and "hidden" in page["#code-notes"].text


def test_a_trace_s_recursion_is_marked_among_the_callers_and_at_the_call(tmp_path, visit):
    source = """
    volatile int sink;
    __attribute__((noipa)) int down(int n) { if (n) sink = down(n - 1); return n; }
    int main(void) { return down(5) - 5; }
    """
    unspool("trace", "-o", tmp_path / "a.html", build("x86_64", tmp_path, source).file)
    page = visit(tmp_path / "a.html", "#tab=code&search=^down$")
    page.choose_function("down")
    assert [row[1:] for row in page.cells("#callers")] == [["1", "main"], ["5", "down"]]
    assert page.texts("#callers .again") == ["↻"]
    (call,) = (row for row in page.code_rows("#machine") if row[TEXT].endswith("<down> ↻"))
    assert call[TIMES] == "5"
