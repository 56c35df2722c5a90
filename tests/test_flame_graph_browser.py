"""The SVG flame graphs of `report` and `diff`, as a user meets them in a browser."""

import pytest
from selenium.webdriver import ActionChains, Keys

from tests.support import unspool
from tests.support.named_runs import MS, NamedRuns, Sampled

_DEEP = " ".join(f"level{n}" for n in range(150))
_FAULTS = Sampled({"main parse needle": 700}, 1, "page-faults")
_SEARCH = """
const [text, done] = arguments, input = document.getElementById("search");
const said = () => document.querySelector("[role=status]").textContent.trim();
input.value = text;
input.dispatchEvent(new Event("input"));
(function wait() { said() ? done(said()) : requestAnimationFrame(wait); })();
"""
# Whether each lies in the window, with nothing on top of it.
_IN_SIGHT = """
return arguments[0].filter((selector) => {
  const element = document.querySelector(selector);
  const { x, y, width, height } = element.getBoundingClientRect();
  const seen = document.elementFromPoint(x + Math.min(width / 2, 5), y + height / 2);
  return (element.closest("[data-name]") ?? element).contains(seen);
});
"""
_CONTROLS = ["#heading", "#search", "#reset", "#key rect", "#key text:last-child", "#status"]


def _paths(callers, wide):
    """Each of the callers has one sample, in which `needle` recurs: too narrow to be drawn."""
    thin = {f"main spread caller{n} needle other needle": 1 for n in range(callers)}
    rest = {"main eval apply eval": 4000, "main eval app_init": 15, f"main {_DEEP}": 40}
    return thin | rest | {"main needle needle": 16, "main parse": wide}


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    """Before has 12,000 samples of its clock, 203 in `needle`. After has 12,500, and 416."""
    runs = NamedRuns(folder := tmp_path_factory.mktemp("graphs"))
    before = runs.write("before", Sampled(_paths(187, 7742)), _FAULTS)
    after = runs.write("after", Sampled(_paths(400, 8029), 2 * MS), _FAULTS)
    commands = {
        "report": ["report", before],
        "diff": ["diff", before, after],
        "absolute": ["diff", before, after, "--absolute"],
    }
    for name, words in commands.items():
        unspool(*words, "--kallsyms", runs.kallsyms, "-o", folder / f"{name}.svg")
    return folder


class Graph:
    def __init__(self, driver, file):
        self.run, self._driver = driver.execute_script, driver
        driver.get(file.as_uri())

    def search(self, text):
        return self._driver.execute_async_script(_SEARCH, text)

    def press(self, *keys):
        ActionChains(self._driver, duration=0).send_keys(*keys).perform()

    def area(self, selector):
        script = "return document.querySelector(arguments[0]).getBoundingClientRect().toJSON()"
        return self.run(script, selector)

    def point_at(self, selector):
        area, actions = self.area(selector), ActionChains(self._driver, duration=0)
        x, y = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2
        actions.w3c_actions.pointer_action.move_to_location(x, y)
        return actions

    def in_sight(self, *selectors):
        return self.run(_IN_SIGHT, selectors) == list(selectors)

    def names(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((b) => b.dataset.name)"
        return sorted(self.run(script, f"#boxes {selector}"))


def _box(name):
    return f"[data-name={name}] rect"


@pytest.fixture
def opened(driver, graphs):
    driver.get_log("browser")
    yield lambda name: Graph(driver, graphs / f"{name}.svg")
    assert driver.get_log("browser") == []


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("report", "1.69%"),
        ("diff", "1.69% before, 3.33% after"),
        ("absolute", "1.69% (203.0 ms) before, 3.33% (832.0 ms) after"),
    ],
)
def test_a_search_counts_and_marks_what_is_too_narrow_to_draw(name, figures, opened):
    graph = opened(name)
    assert graph.search("needle") == f"Matched: {figures} in needle"
    assert graph.names(".match") == ["needle", "needle"] and not graph.names("[data-name=caller0]")
    caller, marks, strip = map(graph.area, (_box("spread"), "#marks", "#strip"))
    assert marks["bottom"] == pytest.approx(caller["bottom"], abs=2)  # a drawn one, 2 pixels wide
    assert marks["right"] == pytest.approx(caller["right"], abs=3) == strip["right"]
    graph.point_at(_box("spread")).click().perform()
    caller, marks = map(graph.area, (_box("spread"), "#marks"))
    assert (marks["bottom"], marks["width"]) == pytest.approx(
        (caller["top"], caller["width"]), abs=3
    )


def test_what_a_search_matches(opened):
    graph = opened("report")
    for text, said, lit in [
        ("eval ", "Matched: 33.46% in eval", ["eval", "eval"]),
        ("^(PARSE|apply)$", "Matched: 97.85% in 2 functions", ["apply", "parse"]),
        ("^(spread|other)$", "Matched: 1.56% in 2 functions", ["spread"]),
        ("app_", "Matched: 0.12% in app_init", ["app_init"]),  # the table rounds 0.125 down
        ("app", "Matched: 33.46% in 2 functions", ["app_init", "apply"]),
        ("^app$", "Matched: 100.00% in app", ["app"]),
        ("caller1", "Matched: 0.82% in 98 functions; caller1 alone 0.01%", []),
        ("nothing", "No match", []),
        ("eval(", "No match and no regular expression: unterminated group", []),
    ]:
        assert (graph.search(text), graph.names(".match")) == (said, lit)


@pytest.mark.parametrize("name", ["report", "diff"])
def test_a_deep_graph_has_its_controls_and_key_in_sight(name, opened):
    graph = opened(name)
    assert graph.area("#boxes")["height"] > 2000
    assert graph.in_sight(*_CONTROLS, _box("all"), _box("parse"))
    key = graph.run("return document.getElementById('key').textContent")
    assert ("grew" if name == "diff" else "kernel") in key
    graph.point_at(_box("eval")).click().perform()
    assert graph.in_sight(*_CONTROLS, _box("apply"))
    assert graph.run("return document.getElementById('status').textContent").startswith("eval")
    graph.search("level149")
    graph.press("/", Keys.ENTER)
    assert graph.in_sight(*_CONTROLS, _box("level149"))
    graph.press(Keys.ESCAPE)
    assert graph.in_sight(*_CONTROLS, _box("all"), _box("parse")) and not graph.names(".match")
    assert graph.run("return document.getElementById('key').textContent") == key
