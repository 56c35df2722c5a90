/* Which of a crashed process's memory a small core keeps. */
#pragma once

#include "system.h"

typedef struct {
    u64 start, end;
} Range;

/* In order, apart from each other, and each within what the full core has of one segment. */
typedef struct {
    Range *ranges;
    size_t count;
} Plan;

/* With at most `longest_stack` bytes of each stack. It replaces the plan before it. */
Plan plan_core(u64 longest_stack);
