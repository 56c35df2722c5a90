"""Why the kernel refuses to sample, and which setting to change."""

import errno
import re
import resource
from pathlib import Path

from unspool.errors import UnspoolError
from unspool.sources.live.plan import Sampling
from unspool.sources.perf.encoding import SOFTWARE

_CAP_SYS_ADMIN, _CAP_PERFMON = 21, 38
_FIRST_USER_NAMESPACE = ["0", "0", "4294967295"]


def setting(name: str) -> int | None:
    """kernel.perf_event_NAME"""
    try:
        return int(Path(f"/proc/sys/kernel/perf_event_{name}").read_text())
    except OSError:
        return None


def _status(key: str) -> str:
    found = re.search(rf"^{key}:\s*(\S+)", Path("/proc/self/status").read_text("latin-1"), re.M)
    return found[1] if found else "0"


def _is_privileged() -> bool:
    """A container's root, in a user namespace, has capabilities that count for nothing here."""
    users = Path("/proc/self/uid_map")
    capable = int(_status("CapEff"), 16) & (1 << _CAP_SYS_ADMIN | 1 << _CAP_PERFMON)
    nested = users.exists() and users.read_text().split() != _FIRST_USER_NAMESPACE
    return bool(capable) and not nested


def _denied(number: int, sampling: Sampling, pid: int) -> tuple[str, str]:
    level, needed, what = setting("paranoid"), 2, "sampling"
    if pid < 0:
        needed, what = 0, "--all"
    elif sampling.off_cpu or any("k" in counter.modes for counter in sampling.counters):
        needed, what = 1, "--off-cpu" if sampling.off_cpu else "sampling the kernel"
    filtered = _status("Seccomp") != "0"
    too_high = level is not None and level > needed and not _is_privileged()
    # The kernel's own checks say EACCES, and a filter nearly always EPERM or ENOSYS.
    if filtered and number != errno.EACCES:
        return (
            "a seccomp filter, as a container has, blocks perf_event_open",
            "allow the call: for Docker, --cap-add PERFMON or --security-opt seccomp=unconfined",
        )
    if number == errno.ENOSYS:
        return "this kernel or emulator has no perf_event_open", "use one with CONFIG_PERF_EVENTS"
    if too_high:
        return (
            f"kernel.perf_event_paranoid is {level}, and {what} needs {needed} or less",
            f"run as root, or `sudo sysctl kernel.perf_event_paranoid={needed}`",
        )
    if pid > 0 and not _is_privileged():
        return "it is another user's, or is privileged", "run unspool as that user or as root"
    return "a security policy forbids perf_event_open", "see the log of SELinux or AppArmor"


def refusal(error: OSError, subject: str, sampling: Sampling, pid: int) -> UnspoolError:
    """For an error of perf_event_open. Its `filename` may be an event's. `pid` -1 is all."""
    number, most = error.errno, setting("max_sample_rate")
    counter = next((c for c in sampling.counters if c.name == error.filename), sampling.counters[0])
    if number in (errno.EACCES, errno.EPERM, errno.ENOSYS):
        return UnspoolError(subject, *_denied(number, sampling, pid))
    if number == errno.ESRCH:
        return UnspoolError(subject, "there is no such process", "check the number with ps")
    if number in (errno.EMFILE, errno.ENFILE):
        cause = "each thread needs open files for each CPU, and there are too many"
        return UnspoolError(subject, cause, "raise the limit with `ulimit -n`, or use --all")
    if most is not None and sampling.frequency > most:
        cause = f"kernel.perf_event_max_sample_rate is {most}"
        return UnspoolError(subject, cause, "raise it with sysctl, or give a lower --frequency")
    if counter.code[0] != SOFTWARE:
        cause = f"this machine cannot sample {counter.name} ({error.strerror})"
        return UnspoolError(subject, cause, "use --event cpu-clock, which needs no counter")
    cause = f"the kernel cannot sample registers and stacks ({error.strerror})"
    return UnspoolError(subject, cause, "use Linux 4.3 or later, with CONFIG_PERF_EVENTS")


def no_locked_memory(subject: str) -> UnspoolError:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] // 1024
    cause = (
        "the kernel's buffers exceed the locked-memory limit "
        f"(ulimit -l is {limit}, kernel.perf_event_mlock_kb is {setting('mlock_kb')})"
    )
    return UnspoolError(subject, cause, "raise either, or end your other recordings")
