/* The ranges of a crashed process's memory that its small core will hold. */
#pragma once

#include "system.h"

enum { PAGE = 4096 }; /* the smallest that any kernel has */

typedef struct {
    u64 start, end;
} Range;

typedef struct {
    Range *ranges;
    size_t count;
} Plan;

/* Forgets the plan before it. */
void begin_plan(void);

/* Adds the part that the full core has, in the segment where it starts. */
void keep_range(u64 start, u64 size);

/* In the order in which they were added. */
Plan plan_so_far(void);
bool is_planned(u64 address);

/* In order, apart from each other, and each within what the full core has of one segment. */
Plan finish_plan(void);
