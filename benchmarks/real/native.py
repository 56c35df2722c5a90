"""The programs that run on this machine: how each is built, recorded and crashed."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.workloads import TEMPLATES

SOURCES = Path(__file__).with_name("programs")
COPY, _SAMPLES = 32768, 2000
_RECORD = f"perf record -q -N -o perf.data -k mono -e cpu-clock:u --call-graph dwarf,{COPY} -m 2048"
_CRASH_AFTER = 0.4, 0.7, 1.0, 1.3, 1.6  # seconds on a processor


class Program(NamedTuple):
    build: str  # for the shell, in a copy of the sources
    run: str = "./work {seconds}"
    inner: str = ""  # for a JIT: a pattern for functions that only step3 leads to
    seconds: int = 2  # of processor time


def _c(flags: str, then: str = "true", compiler: str = "gcc") -> Program:
    return Program(f"{compiler} -O2 -g {flags} work.c steps.c -o work -lm -pthread && {then}")


_LINK = (
    "objcopy --only-keep-debug work work.debug && objcopy -S --add-gnu-debuglink=work.debug work"
)
_GO = "cd go && go build -buildvcs=false -o ../named && cd .. && "
_JAVA = (
    "java -Xmx64m -XX:CompressedClassSpaceSize=32m -XX:ReservedCodeCacheSize=32m "
    "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Work::step* "
    "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit {} Work {{seconds}}"
)
_NODE = "node --no-turbo-inlining {} work.js {{seconds}}"
_IN_JS = r"fibonacci|Builtins_(ArrayFrom|ArrayTimSort|Json|RegExpReplace)"
_IN_JAVA = r"fibonacci| java\.util\.| jdk\.internal\.math"
_HEADERS = sysconfig.get_path("include")

PROGRAMS = {
    "rust": Program("rustc -O -g work.rs"),
    "rust-v0-lto": Program("rustc -O -C lto -C symbol-mangling-version=v0 work.rs"),
    "go": Program(_GO + "cp named work"),
    "go-stripped": Program(_GO + "strip named -o work"),
    "go-pie": Program(_GO.replace("build", "build -buildmode=pie", 1) + "strip named -o work"),
    "node": Program("true", _NODE.format("--perf-basic-prof"), _IN_JS, 3),
    "node-no-map": Program("true", _NODE.format(""), seconds=3),
    "jvm": Program("javac Work.java", _JAVA.format("-XX:+PreserveFramePointer"), _IN_JAVA, 3),
    "jvm-default": Program("javac Work.java", _JAVA.format(""), _IN_JAVA, 3),
    "cpython": Program(
        f"gcc -O2 -g -shared -fPIC -I{_HEADERS} extension.c -o extension.so",
        f"{sys.executable} work.py {{seconds}}",
    ),
    "clang": Program("true", "clang++ -std=c++17 -O1 -c templates.cpp", seconds=8),
    "musl": _c("", compiler="musl-gcc"),
    "musl-static": _c("-static", compiler="musl-gcc"),
    "static": _c("-static"),
    "static-pie": _c("-static-pie"),
    "lld": _c("-fuse-ld=lld", compiler="clang"),
    "mold": _c("-fuse-ld=mold"),
    "lto": _c("-flto"),
    "debug-link": _c("", _LINK),
    "split-dwarf": _c("-gsplit-dwarf"),
    "dwz": _c("", f"cp work twin && dwz -m shared.debug -M $PWD/shared.debug work twin && {_LINK}"),
}


def prepare(program: Program, folder: Path) -> None:
    """Leaves perf.data and N.core in the folder, unless an earlier run has."""
    if (folder / "done").exists():
        return
    shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
    (folder / "templates.cpp").write_text(TEMPLATES)
    subprocess.run(program.build, shell=True, cwd=folder, check=True)
    command = program.run.format(seconds=program.seconds).split()
    if not (folder / "perf.data").exists():
        rate = f"-F{_SAMPLES // program.seconds}"
        subprocess.run([*_RECORD.split(), rate, "--", *command], cwd=folder, check=True)
    for number, delay in enumerate(_CRASH_AFTER):
        _crash(program.run.format(seconds=60).split(), folder, delay)
        next(folder.glob("core*")).rename(folder / f"{number}.core")
    (folder / "done").touch()


def _processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _crash(command: list[str], folder: Path, delay: float) -> None:
    """By a signal from outside, so that each thread is wherever it happened to be."""

    def allow_core() -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (resource.RLIM_INFINITY,) * 2)

    environment = os.environ | {"GOTRACEBACK": "crash"}  # Go catches all, and aborts in a handler
    with subprocess.Popen(
        command, cwd=folder, env=environment, preexec_fn=allow_core, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            if _processor_seconds(process.pid) >= delay:
                process.send_signal(signal.SIGSYS)
                delay += 0.5  # clang outlives the first
            time.sleep(0.01)
