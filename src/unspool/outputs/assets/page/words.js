// What the page says of each kind of frame, method and end of a stack.

export const KIND_WORDS = {
  inline: "Inlined into its caller: it has no frame of its own",
  "tail-call": "Left by a jump, so not on the stack: inferred from the machine code",
  signal: "Where a signal handler returns to: its caller was interrupted",
};

export const METHOD_WORDS = {
  context: "The registers, as the sample was taken",
  cfi: "DWARF unwind tables",
  exidx: "ARM's exception tables",
  signal: "The registers saved for a signal handler",
  code: "Reading the machine code",
  "frame-pointer": "Frame pointers, which can skip a function",
  callchain: "The kernel's call chain",
  scan: "A guess, from a word on the stack",
  stitched: "Beyond the stack copy: from an earlier sample or the kernel's chain",
};

export const END_WORDS = {
  outermost: "Followed all the way to where the thread began",
  guessed: "Followed to where the thread began, but over a guess: frames may be missing",
  "stack-truncated": "The copy of the stack ends before the stack does",
  "missing-binary": "The last frame's file was not found",
  "binary-mismatch": "The file that was found is another build",
  "unreadable-memory": "The caller lies in memory that was not kept",
  "no-rule": "No method knows this code",
  "bad-frame": "What was found is no return address",
  "too-deep": "The stack has too many frames",
  callchain: "The kernel's call chain ended",
  "no-stack": "No stack was recorded",
};
