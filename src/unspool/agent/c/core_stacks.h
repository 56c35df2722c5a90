/* Finds each thread's stack in a full core, and the stacks that it has left, for the plan. */
#pragma once

#include "system.h"

/* With at most `longest_stack` bytes of each. Generated code around a thread's pc is kept too. */
void keep_stacks(u64 longest_stack);
