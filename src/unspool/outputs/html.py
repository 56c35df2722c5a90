"""The viewer: one page that holds its profile, its scripts and its style, and fetches nothing."""

import hashlib
from base64 import b64encode
from collections.abc import Iterable, Mapping
from html import escape
from string import Template

from unspool.frames import End, printable
from unspool.outputs.columns import Columns
from unspool.outputs.page_code import PackedCode, PageCode
from unspool.outputs.scripts import ASSETS, asset, script
from unspool.profile.totals import roots_of


def _allowed(text: str) -> str:
    """How a Content-Security-Policy names an inline script or style."""
    return f"'sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _parts(suffix: str) -> list[str]:
    names = (file.name for file in (ASSETS / "page").iterdir())
    return sorted(f"page/{name}" for name in names if name.endswith(suffix))


def page(
    columns: Columns,
    source: str,
    events: list[str],
    chosen: bool,
    advice: Mapping[End, list[str]],
    notes: Iterable[str],
    code: PageCode | None = None,
    comparison: Mapping[str, object] | None = None,
) -> str:
    """It opens on the first event if the user has `chosen` that, or if there is no wall time.

    `advice` says what would mend the stacks that end for each reason.
    `comparison` is from difference_page.py.
    """
    said = {line for lines in advice.values() for line in lines}
    about = {
        "eventChosen": chosen,
        "comparison": comparison,
        "cut": [end for end in End if roots_of(end)],
        "advice": {end: list(map(printable, lines)) for end, lines in advice.items()},
        "notes": [printable(note) for note in notes if note not in said],
    }
    profile = b64encode(columns.packed(events, about)).decode()
    packed_code = code.packed(len(profile)) if code else PackedCode()
    scripts = script("names.js", "quantities.js", *_parts(".js"))
    style = "\n".join(map(asset, ["colours.css", *_parts(".css")]))
    return Template(asset("page/page.html")).substitute(
        source=escape(printable(source)),
        policy=f"script-src {_allowed(scripts)}; style-src {_allowed(style)}",
        style=f"<style>{style}</style>",
        script=f"<script>{scripts}</script>",
        profile=profile,
        uses=packed_code.uses,
        listings=packed_code.listings,
    )
