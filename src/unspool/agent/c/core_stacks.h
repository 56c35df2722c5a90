/* Finds each thread's stack in a full core, and the stacks that it has left, for the plan. */
#pragma once

#include "core_plan.h"
#include "core_threads.h"

/* This comes first in each plan, which will hold at most `longest_stack` bytes of each stack. */
void find_stacks(u64 longest_stack);

/* Gives what it has kept of them. Generated code around the thread's pc is kept too. */
Plan keep_stacks(const Thread *thread);
