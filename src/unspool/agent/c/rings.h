/* The reading end of one of the kernel's rings. */
#pragma once

#include "system.h"

typedef struct {
    int fd; /* of the event that owns it */
    bool has_hung_up;
    u8 *control, *data;
    u32 size;
} Ring;

/* `size` is a power of two. */
int map_ring(Ring *ring, int fd, u32 size);
void unmap_ring(Ring *ring);

/* Passes its records on. Samples lose the part of their copy that the kernel did not fill, and are
 * dropped while the link is congested. Gives how many were dropped. */
u64 drain_ring(Ring *ring, int register_count);

/* By the kernel's own records in all of them. */
extern u64 lost_in_rings;
