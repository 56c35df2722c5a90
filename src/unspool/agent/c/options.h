/* The arguments of `record`. The workstation sends the same ones. */
#pragma once

#include "system.h"

enum { EVERY_PROCESS = -1, MOST_COUNTERS = 16 };

typedef struct {
    const char *name;
    u32 type;
    u64 config;
    bool in_user, in_kernel; /* neither: in as many as are allowed */
} Counter;

typedef struct {
    const char *output;
    char **command;
    int *pids; /* those of --pid, or the command's once it has one */
    size_t pid_count;
    bool all;
    Counter counters[MOST_COUNTERS];
    size_t counter_count;
    u32 frequency, stack_size;
    u64 duration; /* 0 for no end */
    bool off_cpu;
    bool for_perf; /* with what perf needs to unwind it, and without the kernel's chain */
} Options;

extern Options options;

#define EACH_PID(pid) for (int *pid = options.pids; pid < options.pids + options.pid_count; pid++)

void parse_options(char **words);

/* To `options.pids`, unless it is there. */
void add_pid(int pid);

Counter counter_named(const char *name);

/* Whether it counts time on a CPU, which ptrace can stand in for. */
bool is_clock(const Counter *counter);

/* Says what was wrong with a word. With no `cause`, prints how the agent is used. */
_Noreturn void usage(const char *cause, const char *word);
