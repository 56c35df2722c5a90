"""Crashes by their signatures, as one page that has no script and fetches nothing."""

import hashlib
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from string import Template

from unspool.frames import End
from unspool.outputs.scripts import asset
from unspool.outputs.stack_table import StackTables, as_text
from unspool.outputs.threads import heading
from unspool.profile.crashes import Build, Group
from unspool.stacks import CauseKind

_MOST_OPEN = 3  # groups: a page with more starts as a list of them
_BUILDS_SHOWN = 6  # the others are a click away
_LONGEST_PREVIEW = 200  # characters of a message, in the list


def crash_page(
    groups: Sequence[Group],
    title: str = "Crashes",
    unreadable: int = 0,
    *,
    caller_first: bool = False,
) -> str:
    """The HTML of the page that `unspool stack --group -o crashes.html` writes.

    `unreadable` is how many more dumps there were, which could not be read.
    """
    return _Page(groups, caller_first).html(title, unreadable)


def _counted(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def _share(part: int, whole: int) -> str:
    """Neither none nor all is shown for what is only nearly so."""
    text = f"{part / whole:.1%}"
    return "100%" if part == whole else {"0.0%": "&lt;0.1%", "100.0%": "&gt;99.9%"}.get(text, text)


def _time(time: datetime, precision: str = "seconds") -> str:
    return time.astimezone(UTC).replace(tzinfo=None).isoformat(" ", precision)


def _cause_name(cause: CauseKind | None) -> str:
    return cause or "unknown"


def _builds_table(builds: Sequence[Build]) -> str:
    def row(build: Build) -> str:
        return (
            f"<tr><td>{build.crashes:,}<td>{as_text(build.program or 'unknown program')}"
            f"<code>{as_text(build.build_id or 'no build-id')}</code>"
            f"<td>{as_text(build.arch or '')}"
        )

    return f'<table class="builds">{"".join(map(row, builds))}</table>'


def _facts(group: Group) -> Iterator[str]:
    """When, in which builds and in which dumps."""
    if group.first_time and group.count == 1:
        yield f"<h3>Seen</h3>{_time(group.first_time)} UTC"
    elif group.first_time and group.last_time:
        yield (
            f"<h3>Seen</h3><dl><dt>First<dd>{_time(group.first_time)} UTC"
            f"<dt>Last<dd>{_time(group.last_time)} UTC</dl>"
        )
    yield f"<h3>Crashes by build</h3>{_builds_table(group.builds[:_BUILDS_SHOWN])}"
    if rest := group.builds[_BUILDS_SHOWN:]:
        more = _counted(len(rest), "more build", "more builds")
        yield f"<details><summary>{more}</summary>{_builds_table(rest)}</details>"
    yield '<h3>Dumps</h3><ul class="dumps">'
    yield from (f"<li>{as_text(source)}" for source in group.sources)
    others = group.count - len(group.sources)
    yield f"</ul><p>and {others:,} more</p>" if others > 0 else "</ul>"


class _Page:
    def __init__(self, groups: Sequence[Group], caller_first: bool) -> None:
        self._groups = sorted(groups, key=lambda group: -group.count)
        self._total = sum(group.count for group in groups)
        times = [time for group in groups for time in (group.first_time, group.last_time) if time]
        self._earliest, self._latest = min(times, default=None), max(times, default=None)
        self._stacks = StackTables(caller_first)
        self._rules = set[str]()  # of the style, beyond those in crashes.css

    def html(self, title: str, unreadable: int) -> str:
        causes, groups = self._causes(), "\n".join(map(self._group, self._groups))
        style = asset("colours.css") + asset("crashes.css") + "\n".join(sorted(self._rules))
        page = Template(asset("crashes.html")).substitute(
            title=as_text(title),
            style_digest=b64encode(hashlib.sha256(style.encode()).digest()).decode(),
            style=f"<style>{style}</style>",
            totals="\n".join(self._totals(unreadable)),
            causes=causes,
            seen="First to last seen, UTC" * bool(self._latest),
            groups=groups or '<p id="nothing">No crashes.</p>',
        )
        return page.encode(errors="backslashreplace").decode()  # UTF-16 names can be ill-formed

    def _totals(self, unreadable: int) -> Iterator[str]:
        crashes = _counted(self._total, "crash", "crashes")
        groups = _counted(len(self._groups), "group", "groups")
        yield f'<span id="totals">{crashes} in {groups}</span>'
        if self._earliest and self._latest:
            ends = dict.fromkeys(_time(time, "minutes") for time in (self._earliest, self._latest))
            yield f'<span id="period">{" to ".join(ends)} UTC</span>'
        if unreadable:
            dumps = _counted(unreadable, "dump", "dumps")
            yield f'<span id="unreadable">{dumps} could not be read</span>'

    def _causes(self) -> str:
        """Radio buttons, each with a rule of style that hides the groups of other causes."""
        counts = Counter[str]()
        for group in self._groups:
            counts[_cause_name(group.cause)] += group.count
        if len(counts) < 2:
            return ""
        self._rules |= {
            f"nav:has(#only-{name}:checked) ~ main > .group:not(.{name}) {{ display: none; }}"
            for name in counts
        }
        buttons = (
            f'<label><input type="radio" name="cause" id="only-{name}"'
            f"{' checked' * (name == 'all')}>{name.replace('-', ' ')} <b>{count:,}</b></label>"
            for name, count in [("all", self._total), *counts.most_common()]
        )
        return f'<nav aria-label="Show one cause">{"".join(buttons)}</nav>'

    def _setting(self, variable: str, fraction: float) -> str:
        """A class that sets a CSS variable to a percentage, as the policy bars `style=`."""
        percent = round(100 * fraction)
        self._rules.add(f".{variable}-{percent} {{ --{variable}: {percent}%; }}")
        return f"{variable}-{percent}"

    def _seen(self, group: Group) -> str:
        """Its last time, over a bar that shows its part of the whole page's period."""
        if not (group.first_time and group.last_time and self._earliest and self._latest):
            return ""
        bar = ""
        if period := self._latest - self._earliest:
            before = self._setting("before", (group.first_time - self._earliest) / period)
            after = self._setting("after", (self._latest - group.last_time) / period)
            bar = f" period {before} {after}"
        return f'<span class="seen{bar}">last {_time(group.last_time, "minutes")}</span>'

    def _summary(self, group: Group) -> str:
        """Its row in the list."""
        share, marks = self._setting("share", group.count / self._total), ""
        if group.cause:
            marks += f'<mark class="cause">{group.cause.replace("-", " ")}</mark> '
        if group.thread.end is not End.OUTERMOST:
            marks += f'<mark class="guess">stack: {group.thread.end}</mark> '
        preview = as_text((group.message or "")[:_LONGEST_PREVIEW])
        return (
            f'<summary><b class="count">{group.count:,}</b>'
            f'<span class="share {share}">{_share(group.count, self._total)}</span>'
            f"<h2>{as_text(group.signature)}</h2>{self._seen(group)}"
            f'<span class="why">{marks}{preview}</span></summary>'
        )

    def _group(self, group: Group) -> str:
        state = " open" * (len(self._groups) <= _MOST_OPEN)
        lines = (group.message or "").rstrip("\n").split("\n")
        message = f"<h3>Message</h3><pre>{'<br>'.join(map(as_text, lines))}</pre>"
        return (
            f'<details class="group {_cause_name(group.cause)}"{state}>{self._summary(group)}'
            f"<div><section>{message if group.message else ''}"
            f"<h3>{'Stack' if group.count == 1 else 'Stack of the first dump'} "
            f"<span>{as_text(heading([group.thread]))}</span></h3>{self._stacks.of(group.thread)}"
            f"</section><aside>{''.join(_facts(group))}</aside></div></details>"
        )
