/* The two ways of sampling: by the kernel's events, and where it has none by ptrace. */
#pragma once

#include "link.h"

enum { MOST_CPUS = 1024 };

typedef struct {
    ReadyMessage abilities;
    /* Adds the events to the recording's header. */
    void (*describe)(void);
    void (*start)(void);
    /* What to wait for, at most 2 * MOST_CPUS descriptors, and until when. */
    int (*watch)(Watched *watched, u64 *deadline);
    /* After that wait, with what happened. */
    void (*advance)(const Watched *watched);
    void (*finish)(void);
} Sampler;

/* NULL if ptrace may stand in, and then `cause` says why it must, and `advice` what to do. */
const Sampler *open_events(const char **cause, const char **advice);

const Sampler *open_ptrace_sampler(const char *cause, const char *advice);

/* Calls `visit` for each CPU that is online, and gives how many there are. */
int for_each_cpu(void (*visit)(int cpu));

extern u64 samples_lost;
