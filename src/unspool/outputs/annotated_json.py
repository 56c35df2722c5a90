"""An annotated function as JSON. docs/annotate.md describes the keys."""

from typing import Any

from unspool.analysis.listing import Line
from unspool.annotation.costs import NO_COST, Annotation, Cost, Part
from unspool.annotation.sources import SourceFiles
from unspool.outputs.annotated import Scale, uses_of_parts
from unspool.outputs.documents import costs_as_json

Json = dict[str, Any]


def _hex(address: int | None) -> str | None:
    return None if address is None else hex(address)


class AnnotatedJson:
    def __init__(self, scale: Scale, files: SourceFiles) -> None:
        self._scale, self._files = scale, files

    def of(self, annotation: Annotation) -> Json:
        uses = uses_of_parts(annotation.parts)
        listed = [
            self._instruction(part, index) for part in annotation.parts for index in part.shown
        ]
        unlisted = [self._unlisted(address, cost) for address, cost in annotation.unlisted.items()]
        return {
            "function": annotation.function.label,
            "module": annotation.function.module,
            **self._costs(annotation.cost),
            "strings": uses.strings,
            "imports": uses.imports,
            "lines": [
                {
                    "function": line.function.label,
                    "file": line.file,
                    "line": line.line,
                    "source": self._files.text(line.file, line.line, binary),
                    **self._costs(cost),
                }
                for line, cost, binary in annotation.lines
            ],
            "instructions": listed + unlisted,
        }

    def _costs(self, cost: Cost | None) -> Json:
        known = cost or NO_COST
        figures = costs_as_json(known.own, known.total, self._scale.whole)
        return figures if cost else dict.fromkeys(figures)

    def _instruction(self, part: Part, index: int) -> Json:
        listing = part.listing
        line, (*inlined, real) = listing.lines[index], listing.sources[index]
        innermost = inlined[0] if inlined else real
        cost = None if part.costs is None else part.costs.get(index, NO_COST)
        callers = [*inlined[1:], real]
        return {
            **self._code(line),
            "function_address": hex(listing.body.start),
            "build_id": listing.body.build_id,
            "file": innermost.file,
            "line": innermost.line,
            "source": self._files.text(innermost.file, innermost.line, listing.binary),
            "inlined": [
                {"function": callee.function, "call_file": call.file, "call_line": call.line}
                for callee, call in zip(inlined, callers, strict=False)
            ],
            **self._costs(cost),
            "times": (cost.times or 0) if cost and self._scale.exact else None,
            "recurs": cost.recurs if cost and self._scale.exact else None,
        }

    def _unlisted(self, address: int, cost: Cost) -> Json:
        unknown = "function_address", "build_id", "file", "line", "source", "times", "recurs"
        code = self._code(Line(address, b"", "", None)) | {"bytes": None, "text": None}
        return code | dict.fromkeys(unknown) | {"inlined": []} | self._costs(cost)

    @staticmethod
    def _code(line: Line) -> Json:
        return {
            "address": hex(line.address),
            "bytes": line.code.hex(),
            "text": line.text,
            "is_data": line.is_data,
            "target": line.target,
            "jumps_to": _hex(line.jump),
        }
