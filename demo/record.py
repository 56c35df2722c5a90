"""Builds sensors.c for 32-bit PowerPC and samples it under qemu-user: python -m demo.record."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.referee import ARCHES, PerfWriter, RefereeError
from benchmarks.referee.inputs.perfdata import INSTRUCTIONS
from benchmarks.referee.recording.affinity import on_one_core
from benchmarks.referee.recording.guest import Guest, launch
from benchmarks.referee.recording.toolchain import TARGETS, require

HERE = Path(__file__).resolve().parent
ARCH = ARCHES["ppc32"]
PROGRAM = "/bin/sensors"
PERIOD = 199  # instructions; a prime, so that it keeps step with no loop
PID = 412
_START_NS, _NS_PER_INSTRUCTION = 10**9, 1000
_FLAGS = "-O2 -g -Wall -ffreestanding -nostdlib -static -fno-PIE -Wl,--build-id,--eh-frame-hdr"


def build(program: Path) -> None:
    require(ARCH.name)
    program.parent.mkdir(parents=True, exist_ok=True)
    command = [f"{TARGETS[ARCH.name].triple}-gcc", *_FLAGS.split(), "-fasynchronous-unwind-tables"]
    command += [f"-ffile-prefix-map={HERE.parent}=.", "demo/sensors.c", "-o", str(program)]
    subprocess.run(command, cwd=HERE.parent, check=True)


def sample(guest: Guest, writer: PerfWriter) -> int:
    """Steps from main to the exit; returns the number of samples."""
    elf, _ = guest.modules[PROGRAM]
    assert elf.build_id is not None
    writer.add_build_id(PROGRAM, elf.build_id)
    writer.add_process(
        PID, _START_NS, Path(PROGRAM).name, sorted(guest.mappings), guest.stack.start
    )
    steps = 0
    while guest.stub.step() is not None:
        steps += 1
        if steps % PERIOD == 0:
            registers = dict(zip(ARCH.registers, guest.stub.registers(), strict=True))
            stack = guest.read(registers[ARCH.sp], guest.stack.end - registers[ARCH.sp])
            writer.add_sample(PID, _START_NS + steps * _NS_PER_INSTRUCTION, registers, stack)
    writer.finish()
    return steps // PERIOD


def main() -> None:
    build(HERE / "sysroot" / PROGRAM[1:])
    with tempfile.TemporaryDirectory() as folder:  # qemu's socket goes beside the program
        sysroot = shutil.copytree(HERE / "sysroot", Path(folder).resolve() / "sysroot")
        with (
            on_one_core(),
            launch(ARCH, sysroot, PROGRAM) as guest,
            (HERE / "perf.data").open("wb") as file,
        ):
            writer = PerfWriter(file, ARCH, compress=True, event=INSTRUCTIONS, period=PERIOD)
            print(f"demo/perf.data: {sample(guest, writer)} samples")


if __name__ == "__main__":
    try:
        main()
    except RefereeError as error:
        sys.exit(str(error))
