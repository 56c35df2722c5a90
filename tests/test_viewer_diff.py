"""`diff -o diff.html`, on folded stacks whose figures follow from their lines."""

import pytest
from selenium.webdriver import Keys

from tests.support import unspool
from tests.support.annotating import SOURCE
from tests.support.programs import build

HOSTILE = "</script><img src=x onerror=alert(1)>"
BEFORE = {"parse;read": 4000, "parse": 1000, "store": 3000, "old": 1000, HOSTILE: 1000}
AFTER = {"parse;read": 12_000, "parse": 2020, "store": 2980, "new": 1000, HOSTILE: 2000}


@pytest.fixture
def compared(tmp_path):
    def page(*options):
        for name, paths in ("a", BEFORE), ("b", AFTER):
            lines = (f"run;{path} {count}\n" for path, count in paths.items())
            (tmp_path / f"{name}.folded").write_text("".join(lines))
        files = tmp_path / "a.folded", tmp_path / "b.folded"
        unspool("diff", *files, *options, "-o", tmp_path / "diff.html")
        return tmp_path / "diff.html"

    return page


def rows(page):
    return {name: figures for *figures, name in page.cells("#costs")}


def is_red(colour):
    red, _, blue = colour
    return red > blue + 30


def is_blue(colour):
    return is_red(colour[::-1])


def test_shares_and_verdicts_in_the_table_the_graph_and_the_tree(compared, visit):
    page = visit(compared())
    table = rows(page)
    assert list(table)[:2] == ["read", "store"]
    assert table["read"][:3] == ["40.00%", "60.00%", "+50.0%"]
    assert table["parse"] == ["10.00%", "10.10%", "~+1.0%", "50.00%", "70.10%", "+40.2%"]
    assert (table["old"][2], table["new"][2], table[HOSTILE][2]) == ("gone", "new", "=")
    assert "from 10,000 to 20,000 samples (+100.0%)" in page["#total"].text

    # By their mean shares: parse 60%, store 22%, the hostile name 10%, old and new.
    assert page.tip(2, 0.3) == ["parse", "50.00% before, 70.10% after, +40.2%"]
    assert page.tip(2, 0.87)[0] == HOSTILE
    colours = page.row_colours(2)
    grew, shrank, same = (colours[int(share * len(colours))] for share in (0.3, 0.7, 0.87))
    assert is_red(grew) and is_blue(shrank) and not (is_red(same) or is_blue(same))

    page.press("i")
    assert page.tip(1, 0.2) == ["read", "40.00% before, 60.00% after, +50.0%"]
    page.press("/", "parse", Keys.ENTER)
    assert page["#matched"].text == "50.00% → 70.10% (+40.2%) matched"
    page.go("#tab=tree&invert=true")
    figures = page.texts("#branches .branch > *")
    assert figures[4:7] == ["40.00%", "60.00%", "+50.0%"] and "~+1.0%" in figures

    page.go("")
    page.choose_function("parse")
    assert page.cells("#callees") == [["40.00%", "60.00%", "+50.0%", "read"]]
    page["#focus"].click()
    assert rows(page)["read"][:3] == ["80.00%", "85.59%", "+7.0%"]
    assert "noise is not told apart" in page["#legend"].text
    assert page["#kept"].text == "50.0% → 70.1% kept"


def test_amounts(compared, visit):
    page = visit(compared("--absolute"))
    table = rows(page)
    assert table["read"][:3] == ["4,000", "12,000", "+200%"]
    assert table["store"][:3] == ["3,000", "2,980", "~-0.7%"]
    assert page.tip(0, 0.5)[-1] == "10,000 before, 20,000 after, +100%"


def test_exact_profiles_have_counts_and_calls(tmp_path, visit):
    for name, calls in ("a", "hot(9);"), ("b", "hot(9); hot(9); hot(9);"):
        program = build("x86_64", tmp_path / name, SOURCE.replace("hot(9);", calls)).file
        unspool("trace", "--start-at", "greet", "-o", tmp_path / f"{name}.callgrind", program)
    unspool("diff", *tmp_path.glob("a.*"), *tmp_path.glob("b.*"), "-o", tmp_path / "diff.html")
    page = visit(tmp_path / "diff.html", "#search=^hot$")
    *_, before, after, growth = rows(page)["hot"]
    assert (int(after), growth) == (3 * int(before), "+200%")
    page.choose_function("hot")
    assert page["#cost"].text.endswith("calls 1 → 3 (+200%)")
