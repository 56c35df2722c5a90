#include "core_stacks.h"

enum { LARGEST_GUARD = 1 << 20 }; /* and so how far below its stack an overflow leaves the sp */
enum { MOST_OF_HEAP_STACK = 128 << 10, MOST_SEARCHED = 64 << 10, AROUND_PC = 256 };
enum { LARGEST_ALTERNATE_STACK = 16 << 20, CONTEXT_WORDS = 96, NEAR_WORDS = 16 };

static u64 longest;
static Range first_stack; /* that of the first thread */

/* A stack is cut into several mappings where a part is locked in memory, as for a key. This is
 * where the last of those ends, or else where other data does that lies beside them. */
static u64 end_of_pieces(const Load *load) {
    for (const Load *next = load + 1; next < full.loads + full.load_count; load = next++)
        if (next->segment.address != end_of(load) || next->is_file || !(next->segment.flags & PF_W))
            break;
    return end_of(load);
}

static bool is_first_stack(const Load *load) {
    return first_stack.start <= load->segment.address && load->segment.address < first_stack.end;
}

static Range find_first_stack(void) {
    const Load *load = load_from(core_auxiliary_value(AT_RANDOM));
    if (!load)
        return (Range){0};
    u64 end = end_of_pieces(load);
    while (load > full.loads && load[-1].segment.flags & PF_W && end_of_pieces(load - 1) == end)
        load--;
    return (Range){load->segment.address, end};
}

/* The first thread's, or one with a guard below it. Others may be a small part of a large heap. */
static bool is_stack(const Load *load) {
    const Load *below = load > full.loads ? load - 1 : NULL;
    bool has_guard = below && !below->segment.flags && end_of(below) == load->segment.address &&
                     below->segment.memory_size <= LARGEST_GUARD;
    return is_first_stack(load) || (has_guard && !load->is_file && load->segment.flags & PF_W);
}

static Load *stack_at(u64 sp) {
    Load *load = load_from(sp);
    if (load && !(load->segment.flags & PF_W))
        load = load + 1 < full.loads + full.load_count ? load + 1 : NULL;
    if (!load || sp >= load->segment.address)
        return load;
    return load->segment.address - sp <= LARGEST_GUARD && is_stack(load) ? load : NULL;
}

/* A large frame can take the sp past the guard, and into a library's code or constants. */
static Load *stack_of(const Thread *thread) {
    Load *load = load_from(thread->sp), *end = full.loads + full.load_count;
    if (load && !(load->segment.flags & PF_W && thread->sp >= load->segment.address))
        for (; load < end && load->segment.address < thread->sp + LARGEST_GUARD; load++)
            if (is_stack(load))
                return load;
    return stack_at(thread->sp);
}

/* Where a thread's stack ends, or 0: its mapping may have merged with a block of malloc's above it.
 *
 * glibc and musl keep their record of the thread at the top. That has the tid, and near it a word
 * that points at itself: the head of an empty list. Frames may have the like: the last counts. */
static u64 top_of_stack(Range searched, u32 tid) {
    static _Alignas(u64) u8 data[MOST_SEARCHED];
    size_t word = full.header.word, size;
    u64 top = 0, tid_at = 0, head_at = 0;
    for (u64 start = searched.start; start < searched.end; start += size) {
        if (!(size = read_core_memory(start, data, MIN(searched.end - start, sizeof data))))
            break;
        for (size_t at = 0; at + word <= size; at += sizeof tid) {
            bool is_tid = *(u32 *)(data + at) == tid;
            bool is_head = !(at & (word - 1)) && (word == 4 ? *(u32 *)(data + at)
                                                            : *(u64 *)(data + at)) == start + at;
            tid_at = is_tid ? start + at : tid_at, head_at = is_head ? start + at : head_at;
            if ((is_tid || is_head) && MIN(tid_at, head_at) + NEAR_WORDS * word >= start + at)
                top = start + at + PAGE;
        }
    }
    return top;
}

static Range keep_stack(const Load *load, u64 sp, u32 tid) {
    u64 start = MAX(sp - MIN(sp, RED_ZONE), load->segment.address) & ~15ULL;
    /* A reader takes a segment that starts at a page for a mapping of its own. */
    start -= start > load->segment.address && !(start & (PAGE - 1)) ? 16 : 0;
    Range kept = {start, start + MIN(end_of_pieces(load) - start, longest)};
    if (!is_first_stack(load)) {
        u64 top = full.reads_anywhere ? top_of_stack(kept, tid) : 0;
        if (!top)
            top = MIN(end_of(load), start + (is_stack(load) ? longest : MOST_OF_HEAP_STACK));
        kept.end = MIN(kept.end, top);
    }
    for (; load < full.loads + full.load_count && start < kept.end; start = end_of(load++))
        keep_range(start, kept.end - start);
    return kept;
}

static bool is_code(u64 address) {
    const Load *load = load_from(address);
    return load && address >= load->segment.address && load->segment.flags & PF_X;
}

/* Whether the stack_t at `data`, which lay at `address`, is that of a signal's frame: it describes
 * the alternate stack that holds both itself and the thread's sp. The saved registers follow it. */
static bool is_alternate_stack(const u8 *data, u64 address, u64 sp) {
    size_t word = full.header.word;
    u64 start = word_at(data, word), size = word_at(data + SIGNAL_STACK_SIZE_WORD * word, word);
    return size <= LARGEST_ALTERNATE_STACK && sp - start < size && address - start < size;
}

/* A handler on its alternate stack, or a fiber, has saved the sp of the stack that it came from.
 * That is a pointer into a stack in which no thread is. A stack in the heap, as Go's are, cannot be
 * told from other data, so there it must lie in a signal's frame, with a pc where that has one. */
static void keep_left_stacks(Range searched, Thread thread) {
    static u8 data[MOST_SEARCHED];
    size_t word = full.header.word, first = plan_so_far().count, context_end = 0;
    size_t pc_from_sp = register_layout(word)->pc_from_sp_in_signal * word;
    size_t size =
        read_core_memory(searched.start, data, MIN(searched.end - searched.start, sizeof data));
    for (size_t at = 0; at + word <= size; at += word) {
        if (at + 3 * word <= size && is_alternate_stack(data + at, searched.start + at, thread.sp))
            context_end = at + CONTEXT_WORDS * word;
        u64 value = word_at(data + at, word);
        const Load *load = stack_at(value);
        bool is_interrupted = at < context_end && at + pc_from_sp <= size - word &&
                              is_code(word_at(data + at + pc_from_sp, word));
        if (!load || !(is_interrupted || (is_stack(load) && !load->holds_thread)))
            continue;
        bool is_kept = false;
        Plan plan = plan_so_far();
        for (const Range *range = plan.ranges + first; range < plan.ranges + plan.count; range++)
            is_kept |= range->start <= value && value < range->end;
        if (!is_kept)
            keep_stack(load, value, thread.tid);
    }
}

void find_stacks(u64 longest_stack) {
    Thread thread;
    Note note;
    longest = longest_stack, first_stack = find_first_stack();
    EACH_NOTE(note, at)
    if (parse_thread(&note, &thread) && stack_of(&thread))
        stack_of(&thread)->holds_thread = true;
}

Plan keep_stacks(const Thread *thread) {
    const Load *stack = stack_of(thread), *code = load_from(thread->pc);
    if (code && !code->is_file && thread->pc >= code->segment.address) /* a JIT's */
        keep_range(MAX(thread->pc - AROUND_PC, code->segment.address), 2 * AROUND_PC);
    Plan before = plan_so_far();
    Range kept = stack ? keep_stack(stack, thread->sp, thread->tid) : (Range){0};
    if (stack && full.reads_anywhere)
        keep_left_stacks(kept, *thread);
    return (Plan){before.ranges + before.count, plan_so_far().count - before.count};
}
