"""The SVG flame graph, as a document and in a browser."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import unspool
from tests.support.profiles import profile_of

_SVG = "{http://www.w3.org/2000/svg}"
PATHS = {"main parse": 4, "main eval apply eval": 3, "main eval operator(": 2, "idle": 1}
# Acts as a user would, and notes what the browser then shows.
_USER = """
const done = arguments[0];
(async () => {
  const all = [...document.querySelectorAll("[data-name]")], seen = {};
  const matched = document.getElementById("matched");
  const width = (box) => box.querySelector("rect").getBoundingClientRect().width;
  const fill = (box) => getComputedStyle(box.querySelector("rect")).fill;
  const named = (name) => all.find((box) => box.dataset.name === name);
  const whole = width(all[0]), fills = all.map(fill);
  const percent = (box) => Math.round(100 * width(box) / whole);
  const note = (step) => seen[step] = {
    shown: all.filter(width).map((b) => [b.dataset.name, percent(b)]).sort(),
    lit: all.filter((b, n) => fill(b) !== fills[n]).map((b) => b.dataset.name).sort(),
    matched: matched.textContent,
  };
  const click = (element) => {
    const { x, y, width, height } = element.getBoundingClientRect();
    document.elementFromPoint(x + width / 2, y + height / 2)
      .dispatchEvent(new MouseEvent("click", { bubbles: true }));
  };
  const type = async (text) => {
    const input = document.querySelector("input");
    input.value = text;
    input.dispatchEvent(new Event("input"));
    while (!matched.textContent) await new Promise(requestAnimationFrame);
    note(text);
  };
  note("start");
  click(named("apply").querySelector("rect")); note("zoomed");
  click(document.querySelector("button")); note("reset");
  for (const text of ["eval", "^(PARSE|idle)$", "operator("]) await type(text);
  click(named("parse").querySelector("rect"));
  window.dispatchEvent(new KeyboardEvent("keydown", { key: "Escape" })); note("escaped");
  done(seen);
})();
"""


def _graph(folder: Path, paths: dict[str, int], comm: str = "app") -> str:
    return unspool("report", *profile_of(folder, paths, comm), "--format=svg").out


def _boxes(graph: str) -> list[ElementTree.Element]:
    return ElementTree.fromstring(graph).findall(".//*[@data-name]")


def test_boxes_are_as_wide_as_their_samples_and_stand_on_their_callers(tmp_path: Path) -> None:
    boxes = _boxes(_graph(tmp_path, PATHS))
    levels = sorted({int(box.get("y")) for box in boxes}, reverse=True)
    found = [
        (levels.index(int(b.get("y"))), b.get("data-name"), float(b.get("x")[:-1]), b.get("width"))
        for b in boxes
    ]
    assert sorted((*box, float(width[:-1])) for *box, width in found) == [
        (0, "all", 0, 100),
        (1, "app", 0, 100),
        (2, "idle", 0, 10),
        (2, "main", 10, 90),
        (3, "eval", 10, 50),
        (3, "parse", 60, 40),
        (4, "apply", 10, 30),
        (4, "operator(", 40, 20),
        (5, "eval", 10, 30),
    ]


def test_hostile_names_stay_text(tmp_path: Path) -> None:
    names = ["</text><script>alert(1)</script>", "\"'&amp;", "]]>", "a${boxes}", "naïve→"]
    (folder := tmp_path / "<&>").mkdir()
    graph = _graph(folder, {" ".join([*names, "\x01\ufffe"]): 1}, comm="<!--")
    found = [box.get("data-name") for box in _boxes(graph)]
    assert found == ["all", "<!--", *names, "\\x01\\xfffe"]
    assert len(ElementTree.fromstring(graph).findall(f".//{_SVG}script")) == 1


def test_a_stack_deeper_than_pythons(tmp_path: Path) -> None:
    assert len(_boxes(_graph(tmp_path, {" ".join(["f"] * 3000): 1}))) == 3002


@pytest.fixture(scope="module")
def seen(driver, tmp_path_factory: pytest.TempPathFactory) -> dict[str, dict]:
    folder = tmp_path_factory.mktemp("browser")
    (page := folder / "flame.svg").write_text(_graph(folder, PATHS))
    driver.get(page.as_uri())
    return driver.execute_async_script(_USER)


def test_a_click_zooms_and_the_button_or_escape_undoes_it(seen: dict[str, dict]) -> None:
    assert len(seen["start"]["shown"]) == 9 and ["apply", 30] in seen["start"]["shown"]
    path = ["all", "app", "main", "eval", "apply", "eval"]
    assert seen["zoomed"]["shown"] == [[name, 100] for name in sorted(path)]
    assert seen["reset"] == seen["escaped"] == seen["start"]


@pytest.mark.parametrize(
    ("text", "lit", "share"),
    [
        ("eval", ["eval", "eval"], "50.00%"),
        ("^(PARSE|idle)$", ["idle", "parse"], "50.00%"),
        ("operator(", ["operator("], "20.00%"),
    ],
)
def test_search(text: str, lit: list[str], share: str, seen: dict[str, dict]) -> None:
    assert (seen[text]["lit"], seen[text]["matched"]) == (lit, f"Matched: {share}")
