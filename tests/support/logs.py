"""What the kernel and Android would log of a program. The wording is that of real logs."""

from benchmarks.referee import ARCHES

from .programs import Program

_FIRST_LINES = {
    "x86_64": "{comm}[{tid}]: segfault at {at:x} ip {pc:016x} sp 00007ffd69e63358 error 6{place}"
    " likely on CPU 1 (core 1, socket 0)",
    "aarch64": "{comm}[{tid}]: unhandled exception: {abort} (lower EL), ESR 0x0000000092000044,"
    " level 0 translation fault{place}",
    "ppc": "{comm}[{tid}]: segfault (11) at {at:x} nip {pc:x} lr {link:x} code 1{place}",
    "riscv": "{comm}[{tid}]: unhandled signal 11 code 0x1 at 0x{at:016x}{place}",
    "arm": "{comm}: unhandled page fault (11) at 0x{at:08x}, code 0x817",
    "mips": "do_page_fault(): sending SIGSEGV to {comm} for invalid write access to {at:08x}\n"
    "epc = {pc:08x} in {span}\nra  = {link:08x} in {link_span}",
}
_THREAD = "CPU: 0 PID: {tid} Comm: {comm} Not tainted 6.1.0 #1\nHardware name: a board"
_REGISTERS = {
    "aarch64": f"{_THREAD}\npc : {{pc:016x}}\nlr : {{link:016x}}\nsp : 0000fffff0c96b10",
    "riscv": f"{_THREAD}\nepc : {{pc:016x}} ra : {{link:016x}} sp : 00007ffffbe8dbf0",
    "arm": f"{_THREAD}\nPC is at {{pc:#x}}\nLR is at {{link:#x}}\n"
    "pc : [<{pc:08x}>]    lr : [<{link:08x}>]    psr: 20080030",
}
_FAMILIES = {"i386": "x86_64", "thumb": "arm", "riscv64": "riscv", "riscv32": "riscv"}
_FAMILIES |= dict.fromkeys(("ppc32", "ppc64", "ppc64le"), "ppc")
_FAMILIES |= dict.fromkeys(("mipsel", "mips16", "mips64el"), "mips")


def _code_line(program: Program, family: str, offset: int, tid: int, comm: str) -> str:
    size, before, after, mark, title = {
        "x86_64": (1, 42, 21, "<{}>", "Code:"),
        "ppc": (4, 4, 3, "<{}>", f"{comm}[{tid}]: code:"),
        "riscv": (2, 10, 1, "({})", "Code:"),
    }[family]
    data, order = program.file.read_bytes(), ARCHES[program.row].order
    places = (offset + n * size for n in range(-before, after + 1))
    units = [f"{int.from_bytes(data[at : at + size], order):0{2 * size}x}" for at in places]
    units[before] = mark.format(units[before])
    return " ".join([title, *units])


def _offset(program: Program, address: int) -> int:
    code = next(s for s in program.elf.iter_segments("PT_LOAD") if s["p_flags"] & 1)
    return address - program.bias - code["p_vaddr"] + code["p_offset"]


def mapping_of(program: Program, address: int, is_new: bool = False, page: int = 4096) -> str:
    """Such as `app[400000+2000]`."""
    code = next(s for s in program.elf.iter_segments("PT_LOAD") if s["p_flags"] & 1)
    start = (program.bias + code["p_vaddr"]) // page * page
    end = -(-(program.bias + code["p_vaddr"] + code["p_filesz"]) // page) * page
    offset = f"{_offset(program, address):x}," * is_new
    return f"{program.file.name}[{offset}{start:x}+{end - start:x}]"


def kernel_report(
    program: Program,
    pc: int,
    link: int = 0,
    *,
    is_new: bool = False,
    page: int = 4096,
    at: int = 0x18,
    tid: int = 125,
    prefix: str = "[    5.365495] ",
) -> str:
    """A new kernel tells the pc's offset in the file, and on most machines the code around it."""
    family, comm = _FAMILIES.get(program.row, program.row), program.file.name
    pc |= program.row == "mips16"
    span, link_span = (mapping_of(program, each, is_new, page) for each in (pc, link))
    lines = "\n".join(filter(None, (_FIRST_LINES[family], _REGISTERS.get(family))))
    fields = {"place": f" in {span}", "span": span, "link_span": link_span * bool(link)}
    abort = "IABT" if at == pc else "DABT"
    lines = lines.format(comm=comm, tid=tid, at=at, pc=pc, link=link, abort=abort, **fields)
    if is_new and family not in ("aarch64", "arm", "mips"):
        lines += f"\n{_code_line(program, family, _offset(program, pc), tid, comm)}"
    return "".join(f"{prefix}{line}\n" for line in lines.splitlines())


def mips_register_dump(signal: int, pc: int, link: int, at: int | None = None) -> str:
    """With kernel.print-fatal-signals. `at` is the address of a fault."""
    general = [f"${n:2}   : {' '.join(['00000000'] * 4)}" for n in range(0, 32, 4)]
    lines = [
        f"potentially unexpected fatal signal {signal}.",
        *_THREAD.format(tid=125, comm="program").splitlines(),
        *general,
        *("Hi    : 00000001", "Lo    : 00000002"),
        *(f"epc   : {pc:08x} {pc:#x}", f"ra    : {link:08x} {link:#x}"),
        *("Status: 0000a413\tUSER EXL IE ", "Cause : 1080000c (ExcCode 03)"),
        *([] if at is None else [f"BadVA : {at:08x}"]),
        "PrId  : 00019300 (MIPS 24Kc)",
    ]
    return "".join(f"[    5.365495] {line}\n" for line in lines)


def android_frame(
    number: int, program: Program, pc: int, path: str = "", more: str = "", has_id: bool = True
) -> str:
    build_id = f" (BuildId: {program.build_id.hex()})" * has_id
    return f"      #{number:02} pc {pc:016x}  {path or program.path}{more}{build_id}"


def tombstone(pid: int, frames: list[str], others: list[str] | None = None) -> str:
    """As logcat shows it. `others` are the frames of a second thread."""
    lines = [
        "*** *** *** *** *** *** *** *** *** *** *** *** *** *** *** ***",
        "ABI: 'arm64'",
        f"pid: {pid}, tid: {pid + 1}, name: Render Thread  >>> com.example <<<",
        "signal 11 (SIGSEGV), code 1 (SEGV_MAPERR), fault addr 0x0000000000000018",
        "",
        "backtrace:",
        *frames,
    ]
    if others:
        lines += [
            "--- --- --- --- --- --- --- --- --- --- --- --- --- --- --- ---",
            f"pid: {pid}, tid: {pid}, name: com.example  >>> com.example <<<",
            "backtrace:",
            *others,
        ]
    writer = pid + 1000
    return "".join(f"11-18 03:31:22.972  {writer}  {writer} F DEBUG   : {line}\n" for line in lines)
