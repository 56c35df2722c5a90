/* Why the kernel refuses to sample, and which setting to change. */
#pragma once

#include "system.h"

typedef struct {
    int error;         /* of perf_event_open */
    const char *event; /* the name of the one that it refused, if that is known */
    int pid;           /* likewise the process */
} Refusal;

/* Ends the agent. Of several processes, it names this one. */
_Noreturn void fail_for_lack_of(int pid);

/* True if ptrace could do what was asked instead. */
bool explain_refusal(Refusal refusal, const char **cause, const char **advice);
