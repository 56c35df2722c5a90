"""Takes the picture of the viewer, on a recording of Lua: python -m benchmarks.picture."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.referee.recording.libraries import source_of
from tests.support.browser import Page, chromium, resize

_PICTURE = Path(__file__).resolve().parents[1] / "docs/viewer.png"
_WIDTH, _GRAPH_HEIGHT, _CODE_HEIGHT = 1400, 560, 440
_ABOVE_TABS = 96  # pixels of the header and the timeline, which the second view leaves out
_WITHOUT_SIDE_PANE = "side.hidden = splitter.hidden = true; graph.style.gridColumn = '1 / -1'"
_BOTH = f"""<body style="margin: 0; overflow: hidden">
<div style="height: {_GRAPH_HEIGHT}px"><img src="graph.png"></div>
<div style="overflow: hidden; border-top: 3px solid #999">
<img src="code.png" style="margin-top: -{_ABOVE_TABS}px"></div>"""
_SCRIPT = """
local words = {}
for n = 1, 20000 do words[n] = string.format("%s-%x", ("ab"):rep(n % 5 + 1), n * 7919 % 10007) end
local text = table.concat(words, " ")
for round = 1, 120 do
  local counts, keys = {}, {}
  for word in text:gmatch("%a+%-%x+") do counts[word] = (counts[word] or 0) + 1 end
  for word in pairs(counts) do keys[#keys + 1] = word:upper() end
  if round % 4 == 0 then table.sort(keys) end
end
"""


def _write_page(folder: Path) -> Path:
    sources = shutil.copytree(source_of("lua5.4") / "src", folder / "src")
    (sources / "lua5.4-deb-multiarch.h").write_text('#define DEB_HOST_MULTIARCH ""\n')
    units = sorted(file for file in sources.glob("*.c") if file.stem != "luac")
    subprocess.run(
        ["gcc", "-O2", "-g", "-DLUA_USE_POSIX", *units, "-lm", "-o", folder / "lua"], check=True
    )
    (folder / "words.lua").write_text(_SCRIPT)
    for command in (
        "record -F 4000 -e cpu-clock:u -o lua.data -- ./lua words.lua",
        "report lua.data --with-source -o lua.html",
    ):
        subprocess.run([sys.executable, "-m", "unspool", *command.split()], cwd=folder, check=True)
    return folder / "lua.html"


def main() -> None:
    """The flame graph with the hottest function chosen, and below it that function's code."""
    with tempfile.TemporaryDirectory() as name, chromium(_WIDTH, _GRAPH_HEIGHT) as driver:
        folder = Path(name)
        page = Page(driver, _write_page(folder), "#theme=light")
        page["#costs button[value]"].click()
        driver.save_screenshot(folder / "graph.png")

        resize(driver, _WIDTH, _ABOVE_TABS + _CODE_HEIGHT)
        driver.execute_script(_WITHOUT_SIDE_PANE)
        page["#tab-code"].click()
        page.code_rows("#source")
        driver.save_screenshot(folder / "code.png")

        (folder / "both.html").write_text(_BOTH)
        resize(driver, _WIDTH, _GRAPH_HEIGHT + _CODE_HEIGHT)
        driver.get((folder / "both.html").as_uri())
        driver.save_screenshot(_PICTURE)


if __name__ == "__main__":
    main()
