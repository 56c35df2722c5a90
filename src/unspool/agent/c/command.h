/* The command that is recorded. */
#pragma once

#include "system.h"

/* Forks a child that waits, so that it can be sampled from its first instruction. Gives its pid. */
int command_prepare(char **words);
void command_start(void);

/* For when a child has ended, which may be another. */
void command_take_end(int pid, int status);
bool command_is_running(void);
int command_status(void);
void command_signal(int number);

/* With a link, its output goes to the workstation. These are the two pipes to watch. */
void command_watch(Watched *two);
void command_pass_output(void);

/* The workstation has written so much of it, or has failed to. */
void command_take_receipt(int fd, size_t count, bool has_failed);

/* Once it has ended, or the agent must. With a link, no process of its group is left. */
void command_abandon(void);
