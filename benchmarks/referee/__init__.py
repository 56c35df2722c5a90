"""Ground truth for the stack at every instruction, and a scorer. See docs/referee.md."""

from .arches import ARCHES
from .corpus import Case
from .errors import RefereeError
from .inputs.files import Inputs, write_inputs
from .inputs.levels import LEVELS
from .inputs.perfdata import PerfWriter
from .inputs.sysprof import CaptureWriter, chains_in, frames_in
from .recording.suites import record_program, suite_cases
from .recording.toolchain import missing_packages
from .scoring.bench import score_raw_chains
from .scoring.product import score
from .scoring.report import as_text
from .scoring.tally import Tally

__all__ = [
    "ARCHES",
    "LEVELS",
    "CaptureWriter",
    "Case",
    "Inputs",
    "PerfWriter",
    "RefereeError",
    "Tally",
    "as_text",
    "chains_in",
    "frames_in",
    "missing_packages",
    "record_program",
    "score",
    "score_raw_chains",
    "suite_cases",
    "write_inputs",
]
