"""What to tell a user whose program is for a machine, or a variant of one, that we do not know."""

FAMILIES = "x86, ARM, AArch64, PowerPC, RISC-V or MIPS"

_CLASSIC = "build it for MIPS32 or MIPS64 up to release 5, as with -mips32r2 or -mips64r2"
_ADVICE = {
    "microMIPS": "build it and its libraries without -mmicromips; -mips16 is supported",
    "MIPS n32": "build it with -mabi=32 or -mabi=64",
}


def why_not(variant: str) -> str:
    """`variant` is a name from `arch.unsupported`. The result follows a file's name, or "it"."""
    return f"is for {variant}, which unspool does not support"


def advice_for(variant: str) -> str:
    return _ADVICE.get(variant, _CLASSIC)
