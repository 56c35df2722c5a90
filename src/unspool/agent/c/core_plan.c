#include "core_plan.h"

#include "full_core.h"

enum { MOST_RANGES = 1 << 15 };

static Range ranges[MOST_RANGES];
static size_t count;

void begin_plan(void) { count = 0; }

void keep_range(u64 start, u64 size) {
    const Load *load = load_from(start);
    if (!load || start < load->segment.address || count == MOST_RANGES)
        return;
    u64 held = load->segment.address + load->segment.file_size;
    if (start >= held)
        return;
    /* A reader takes a segment that begins inside a file's code for other code, mapped over it. */
    bool is_files_code = load->is_file && load->segment.flags & PF_X;
    u64 end = start + MIN(size, held - start);
    ranges[count++] = (Range){is_files_code ? load->segment.address : start, end};
}

Plan plan_so_far(void) { return (Plan){ranges, count}; }

bool is_planned(u64 address) {
    for (const Range *range = ranges; range < ranges + count; range++)
        if (range->start <= address && address < range->end)
            return true;
    return false;
}

static void join_ranges(void) {
    size_t joined = 0;
    for (const Range *range = ranges; range < ranges + count; range++) {
        Range *last = joined ? &ranges[joined - 1] : NULL;
        if (last && range->start <= last->end && load_from(last->start) == load_from(range->start))
            last->end = MAX(last->end, range->end);
        else if (range->start < range->end)
            ranges[joined++] = *range;
    }
    count = joined;
}

Plan finish_plan(void) {
    sort(ranges, count, sizeof(Range), offsetof(Range, start));
    join_ranges();
    return plan_so_far();
}
