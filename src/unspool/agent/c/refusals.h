/* Why the kernel refuses to sample, and which setting to change. */
#pragma once

#include "system.h"

typedef struct {
    int error;         /* of perf_event_open */
    const char *event; /* the name of the one that it refused, if that is known */
} Refusal;

/* True if ptrace could do what was asked instead. */
bool explain_refusal(Refusal refusal, const char **cause, const char **advice);
