#include "polled_mappings.h"

#include "mappings.h"
#include "options.h"
#include "text.h"

static CodeHashes hashes_of(int tid) {
    CodeHashes hashes = {0};
    char path[32];
    Lines lines;
    open_lines(&lines, FORMAT(path, "/proc/%d/maps", tid));
    for (const char *line; (line = next_line(&lines));) {
        Mapping mapping = parse_mapping(line);
        u64 hash = mapping.is_code ? hash_of(0, line, length_of(line)) : 0;
        hashes.code += hash, hashes.files += mapping.inode ? hash : 0;
    }
    return hashes;
}

/* The size of all its memory comes free, and says when that of its libraries is worth reading. */
static bool libraries_have_changed(Polled *polled, int tid, const Task *task) {
    char path[32];
    u64 before = polled->library_size;
    if (task->memory_size != polled->memory_size)
        polled->library_size = keyed_number(FORMAT(path, "/proc/%d/status", tid), "VmLib:");
    polled->memory_size = task->memory_size;
    return polled->library_size != before;
}

/* An exec nearly always moves the start of the stack. */
void poll_for_sample(Polled *polled, int pid, int tid, const Task *task, u64 time) {
    bool is_new_program = !polled->time || task->stack_start != polled->stack_start;
    bool is_stale = !polled->sampled_tid && time - polled->time > SECOND; /* it has slept */
    polled->sampled_tid = tid;
    if (!libraries_have_changed(polled, tid, task) && !is_new_program && !is_stale)
        return;
    CodeHashes hashes = hashes_of(tid);
    if (is_new_program) /* which also forgets another process that had the pid */
        put_name(pid, tid, task->name, polled->first_time = time, true);
    if (is_new_program || hashes.code != polled->hashes.code)
        describe_mappings(pid, tid, time, options.for_perf);
    polled->time = time, polled->hashes = hashes, polled->stack_start = task->stack_start;
}

/* New code takes a page fault before it runs. If a library has taken the place of one of its size,
 * nothing tells when: the samples since the last look then get no mappings, and so no false names.
 */
static void verify(Polled *polled, int pid, const Task *task) {
    int tid = task->memory_size ? pid : polled->sampled_tid; /* the first thread may have ended */
    u64 since = polled->time + 1, time = now();
    polled->sampled_tid = 0, polled->time = time;
    if (task->page_faults == polled->page_faults)
        return;
    CodeHashes hashes = hashes_of(tid);
    if (!hashes.code)
        return; /* it has ended */
    polled->memory_size = 0; /* that in `task` is from before the mappings were read */
    if (libraries_have_changed(polled, tid, task)) {
        since = time;
    } else if (hashes.files != polled->hashes.files) {
        put_name(pid, pid, task->name, since, true);
        since = time;
    }
    if (hashes.code != polled->hashes.code)
        describe_mappings(pid, tid, since, options.for_perf);
    polled->hashes = hashes, polled->page_faults = task->page_faults;
}

void poll_after_tick(Polled *polled, int pid, u64 tick, bool ends_round) {
    Task task;
    bool is_due = ends_round || tick > polled->time + (polled->time - polled->first_time) / 4;
    if (polled->sampled_tid && is_due && read_task(pid, 0, &task))
        verify(polled, pid, &task);
}
