/* One recording, from its options to the end of its command. */
#pragma once

#include "sampler.h"

enum { MOST_WATCHED = 2 * MOST_CPUS + 8 };

/* After parse_options. Opens the events and makes the header; nothing runs yet. */
ReadyMessage recording_prepare(void);
void recording_start(void);

/* Ends the sampling. The command gets `signal`, unless that is 0. */
void recording_stop(int signal);

/* Waits for the recording or for the first `count` of `watched`, which has room for MOST_WATCHED,
 * but no longer than `timeout`. Then does what is due. */
void recording_wait(Watched *watched, int count, u64 timeout);

/* True once the sampling and the command have both ended. */
bool recording_has_ended(void);
int recording_status(void);

/* `unspool-agent record`. */
int record_to_file(char **words);
