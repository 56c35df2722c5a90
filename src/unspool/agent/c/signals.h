/* Signals and the news of children, both read from a descriptor: the agent has no handlers. */
#pragma once

#include "system.h"

extern int signal_fd;

/* The last one that asked us to end. Whoever acts on it sets it back to 0. */
extern int ending_signal;
extern bool ending_signal_is_terminals; /* so it has reached all of our process group */

void catch_signals(void);

/* In a child, before its exec. */
void restore_signals(void);

/* Ctrl-Z must wait while we hold a thread stopped. */
void allow_suspending(bool is_allowed);

/* Reads what has come. */
void take_signals(void);

typedef struct {
    int tid;
    bool is_stopped;
    int signal; /* of a stop: the one that it was about to take, or 0 if we stopped it */
    int status; /* of an end, as a shell gives it */
} ChildEvent;

/* Of any child or traced thread. False if there is none. */
bool next_child_event(bool waits, ChildEvent *event);
