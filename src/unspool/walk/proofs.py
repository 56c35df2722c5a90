"""Whether the call before a return address can have led to the frame below it, and by which way."""

from unspool.analysis.lost_frames import LostFrame
from unspool.analysis.tail_calls import Function, Jumps, jumps_from_main
from unspool.rule import Proof
from unspool.walk.site import Site


def left_by_tail_calls(caller: Site, running: Function) -> list[Function]:
    """The functions between a call and the one that runs, outermost first."""
    jumps = _jumps(caller, running)
    return jumps.path() if jumps else []


def proof_of_calling(caller: Site, callee: Site) -> Proof:
    binary, call = caller.binary, caller.call
    if not binary:  # an interpreter that was generated pushes return addresses itself
        pushed = caller.is_generated() and callee.is_generated() and not callee.is_stray()
        return Proof.UNSEEN if pushed or caller.can_be_returned_to() else Proof.NONE
    if caller.planted and caller.place:
        stray = binary.roots.may_be_stray(caller.place.address | bool(caller.thumb))
        # UNSEEN is too little for a scan: any saved context can hold such a word.
        return Proof.NONE if stray and not callee.may_be_root() else Proof.UNSEEN
    if not call:
        return Proof.POSSIBLE  # a signal's handler can be any function
    if jumps := _jumps(caller, _function_of(callee)):
        proof = jumps.proof()
        own = binary is callee.binary and caller.function() == callee.function()
        # A function's own return addresses are mostly those that its callees have left.
        return Proof.UNSEEN if own and proof is Proof.POSSIBLE else proof
    if call.target is None or binary is callee.binary:
        return Proof.POSSIBLE
    # We lack the callee's bytes. A call gets there through a stub, or by a tail call.
    # Into generated code that is so rare that a scan would mostly find stale words.
    possible = Proof.UNSEEN if callee.is_generated() else Proof.POSSIBLE
    if binary.plt.entry_at(call.target & caller.arch.code_mask):
        return possible
    exits = binary.analysis.exits(caller.called() or 0)
    return possible if exits is None or any(jump.frameless for jump in exits) else Proof.NONE


def proof_of_calling_lost(caller: Site, callee: Site, distance: int) -> Proof:
    """That this call entered the caller of `callee`, whose own return address is destroyed.

    This one lies `distance` bytes above the frame of `callee`. From POSSIBLE up, `callee` is
    not the first function of a fiber whose stack lies in between.
    """
    if not (caller.trampoline or (caller.binary and caller.call)):
        return Proof.NONE
    jumps = _jumps(caller, _function_of(callee)) if caller.call else None
    proof = LostFrame(jumps).proof(distance) if jumps else Proof.UNSEEN
    return Proof.POSSIBLE if proof is Proof.UNSEEN and _file_calls(caller, callee) else proof


def _function_of(site: Site) -> Function | None:
    start = site.function()
    return Function(site.binary.analysis, start) if site.binary and start else None


def _jumps(caller: Site, running: Function | None) -> Jumps | None:
    if not (caller.binary and caller.call and running):
        return None
    if caller.calls_main():
        return jumps_from_main(running)
    return Jumps(caller.binary.analysis, caller.call, running)


def _file_calls(caller: Site, callee: Site) -> bool:
    """Whether the caller's file calls that function by name, as a program does `__cxa_throw`."""
    symbol = callee.binary and callee.place and callee.binary.symbols.at(callee.place.lookup)
    if not (symbol and caller.binary):
        return False
    return symbol.name.partition("@")[0] in caller.binary.plt.called_names
