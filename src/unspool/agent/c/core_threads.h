/* A thread of a full core, by its note. */
#pragma once

#include "full_core.h"
#include "tracer.h"

typedef struct {
    u32 tid;
    int signal;
    u64 sp, pc;
    const RegisterLayout *layout;
    const u8 *registers;
} Thread;

/* False if it is another kind of note. */
bool parse_thread(const Note *note, Thread *thread);

/* By its position in an elf_gregset_t. */
u64 register_of(const Thread *thread, int position);
