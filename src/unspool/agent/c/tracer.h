/* Stops one thread with ptrace, for as long as it takes to copy its registers and its stack.
 *
 * It is attached for that moment alone. So no signal of the program's waits for us, and if the
 * agent is killed the kernel lets the thread go. */
#pragma once

#include "system.h"

enum { RED_ZONE = 512 }; /* below the stack pointer, the most that any ABI lets a function use */

typedef struct {
    int word, count;
    int sp, pc;                     /* positions in an elf_gregset_t */
    signed char by_perf_number[64]; /* likewise, or -1 */
    int pc_from_sp_in_signal;       /* how many words apart a signal's frame has the two */
    /* Positions of a system call's. PowerPC saves the first, whose register takes the result. */
    int first_argument, saved_first_argument, second_argument;
} RegisterLayout;

typedef struct {
    const RegisterLayout *layout;
    size_t size; /* of `saved`; 0 if only `sp` and `pc` are known */
    u64 sp, pc;
    u64 saved[64];
} Registers;

/* Of a process whose words have this size, or NULL. */
const RegisterLayout *register_layout(int word);

/* -ETIMEDOUT if it does not stop in time, as in uninterruptible sleep. It is let go later. */
int stop_thread(int tid, u64 patience, Registers *registers);
void release_thread(void);

/* What the kernel tells of a blocked thread without stopping it. False if it runs. */
bool blocked_registers(int tid, Registers *registers);

/* Gives how much could be read. */
size_t read_memory(int tid, u64 address, void *buffer, size_t size);

/* Takes the news of every child: lets go of threads that stopped late, and notes what has ended. */
void reap_children(void);

/* The cause of an EPERM from stop_thread, and what to do about it. */
const char *why_not_traced(int pid);
