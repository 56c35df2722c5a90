"""What an earlier release offered still exists, and what it wrote still opens."""

import pytest

from tests.released.make import FOLDER, INTERFACE, interface
from tests.support import DEMO, script, unspool


def test_no_flag_name_or_argument_has_gone() -> None:
    assert set(INTERFACE.read_text().splitlines()) - interface() == set()


def test_no_key_has_gone() -> None:
    sample = script(*DEMO)[0]
    keys = "pid tid comm time_ns cpu event period source signal end frames"
    assert set(keys.split()) <= set(sample)
    keys = "address kind method function function_offset file line module build_id module_address"
    assert {*keys.split(), "function_address"} <= set(sample["frames"][0])


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("demo-*")))
def test_a_stored_file_has_the_stacks_of_the_recording_that_it_came_from(name: str) -> None:
    sysroot = DEMO[1:] if name.endswith(".data") else ()
    stored = unspool("report", "--format=folded", FOLDER / name, *sysroot).out
    assert stored == unspool("report", "--format=folded", *DEMO).out
