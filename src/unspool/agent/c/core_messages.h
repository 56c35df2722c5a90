/* Finds what a runtime has to say of its program's death, for the plan. */
#pragma once

#include "core_plan.h"
#include "core_threads.h"

/* `stacks` are those of the thread that took the signal: its own, and any that it has left. */
void keep_messages(const Thread *thread, Plan stacks);
