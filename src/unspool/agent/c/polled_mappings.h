/* Follows a process's mappings where no perf events tell of them.
 *
 * To read them all costs as much as several samples. So before a sample only signs of a change are
 * looked at, and the mappings themselves once in a round, while its samples can still be undone. */
#pragma once

#include "proc.h"

typedef struct {
    u64 code, files; /* hashes of the mappings of code, and of those that are of files */
} CodeHashes;

/* As a process was when its mappings were last read. It starts as zeros. */
typedef struct {
    int sampled_tid; /* 0 if there has been no sample since */
    u64 first_time, time, page_faults, memory_size, library_size, stack_start;
    CodeHashes hashes;
} Polled;

/* For a sample of the thread. Any records get the `time`, which is just before the sample's. */
void poll_for_sample(Polled *polled, int pid, int tid, const Task *task, u64 time);

/* After each tick. It looks before a round ends, and sooner while the process is new. */
void poll_after_tick(Polled *polled, int pid, u64 tick, bool ends_round);
