#include "small_core.h"

#include "core_arguments.h"
#include "core_folder.h"
#include "core_images.h"
#include "core_locks.h"
#include "core_messages.h"
#include "core_plan.h"
#include "core_stacks.h"
#include "full_core.h"
#include "link.h"
#include "options.h"
#include "text.h"

enum { LONGEST_STACK = 8 << 20, SHORTEST_STACK = 4 << 10, DEFAULT_FOLDER_SIZE = 32 << 20 };
enum { LARGEST_REGISTER_SET = 600 }; /* vector registers can take ten times a thread's others */
enum { MOST_SEGMENTS = 0xfffe };

/* The output, which is first only measured. */
static int fd = -1;
static u64 size_so_far;
static u8 buffer[64 << 10];
static size_t buffered;

static void flush(void) {
    int error = write_all(fd, buffer, buffered);
    if (error)
        cannot_write_core(error);
    buffered = 0;
}

static void put(const void *data, size_t size) {
    size_so_far += size;
    for (size_t done = 0, count; fd >= 0 && done < size; done += count) {
        count = MIN(size - done, sizeof buffer - buffered);
        memcpy(buffer + buffered, (const u8 *)data + done, count);
        if ((buffered += count) == sizeof buffer)
            flush();
    }
}

static void put_notes(void) {
    Note note;
    EACH_NOTE(note, at)
    if (note.body_size <= LARGEST_REGISTER_SET || equals(note.owner, "CORE"))
        put(full.notes + at, note.size);
}

static void put_segment(const Segment *segment) {
    u8 data[LARGEST_SEGMENT_HEADER];
    encode_segment(data, full.header.word, segment);
    put(data, full.header.segment_size);
}

/* Each mapping stays, as a reader must know which are code. A segment holds bytes only from its
 * start, so a mapping is cut where each range begins. Gives how many segments that makes. */
static size_t put_loads(Plan plan, u64 offset) {
    const Range *range = plan.ranges, *last = range + plan.count;
    size_t count = 1; /* that of the notes */
    EACH_LOAD(load) {
        Segment piece = {.type = PT_LOAD, .flags = load->segment.flags, .alignment = 1};
        u64 end = end_of(load);
        for (piece.address = load->segment.address; piece.address < end;) {
            bool has_bytes = range < last && range->start == piece.address;
            piece.offset = offset;
            piece.file_size = has_bytes ? range->end - range->start : 0;
            range += has_bytes, offset += piece.file_size;
            piece.memory_size = (range < last ? MIN(range->start, end) : end) - piece.address;
            if (has_bytes || count + (last - range) < MOST_SEGMENTS)
                put_segment(&piece), count++;
            piece.address += piece.memory_size;
        }
    }
    return count;
}

static void put_memory(Range range) {
    static u8 data[64 << 10];
    while (range.start < range.end) {
        size_t size = MIN(range.end - range.start, sizeof data);
        size_t count = fd < 0 ? size : read_core_memory(range.start, data, size);
        if (!count)
            fail("the core is cut short, or out of order in a pipe; give a whole one as a file");
        put(data, count);
        range.start += count;
    }
}

/* Gives its size. */
static u64 put_core(Plan plan, int out) {
    fd = -1, size_so_far = 0;
    put_notes();
    Segment notes = {.type = PT_NOTE, .file_size = size_so_far, .alignment = 4};
    size_t count = put_loads(plan, 0), header_size = full.header.header_size;
    notes.offset = header_size + count * full.header.segment_size;
    set_segment_table(full.header_bytes, full.header.word, header_size, count);

    fd = out, size_so_far = 0;
    put(full.header_bytes, header_size);
    put_segment(&notes);
    put_loads(plan, notes.offset + notes.file_size);
    put_notes();
    for (size_t n = 0; n < plan.count; n++)
        put_memory(plan.ranges[n]);
    return size_so_far;
}

static Plan plan_core(u64 longest_stack) {
    Thread thread;
    Note note;
    bool has_signal = false; /* the kernel repeats it in the threads after the one that took it */
    begin_plan();
    find_stacks(longest_stack);
    EACH_NOTE(note, at) {
        if (!parse_thread(&note, &thread))
            continue;
        Plan stacks = keep_stacks(&thread);
        if (!has_signal && (has_signal = thread.signal))
            keep_messages(&thread, stacks);
    }
    keep_awaited_locks();
    keep_arguments();
    keep_images();
    return finish_plan();
}

static u64 size_in(const char *text) {
    const char *unit = text;
    u64 size = take_number(&unit, 10);
    int shift = equals(unit, "K") ? 10 : equals(unit, "M") ? 20 : equals(unit, "G") ? 30 : 0;
    if (!size || size >> 32 || (*unit && !shift))
        usage("give a size such as 500K or 8M, not ", text);
    return size * (1U << shift);
}

/* The kernel runs us with no standard output or error. Its log is where people will look. */
static void open_kernel_log(void) {
    enum { F_GETFD = 1 };
    for (int own = STDOUT; own <= STDERR; own++)
        if (SYSCALL(fcntl, own, F_GETFD) < 0 && open_file("/dev/kmsg", O_WRONLY) < 0)
            open_file("/", O_RDONLY); /* so that no file of ours gets the number */
}

int write_small_core(char **words) {
    enum { NAME_FROM_END = 96 }; /* of an elf_prpsinfo */
    const char *pid_word = NULL, *folder = NULL;
    u64 pid, most = DEFAULT_FOLDER_SIZE, size;
    open_kernel_log();
    for (; *words; words++)
        if (equals(*words, "--max-size") && words[1])
            most = size_in(*++words);
        else if (after(*words, "--max-size="))
            most = size_in(after(*words, "--max-size="));
        else if (**words == '-' || folder)
            usage("core does not take ", *words);
        else
            *(pid_word ? &folder : &pid_word) = *words;
    if (!folder || !parse_number(pid_word, 1, 0x7fffffff, &pid))
        usage("give core a pid and a folder", "");

    read_full_core(pid);
    /* The outer frames of an overflow are not worth more than half of the folder. */
    Plan plan;
    u64 longest = LONGEST_STACK;
    while ((size = put_core(plan = plan_core(longest), -1)) > most / 2 && longest > SHORTEST_STACK)
        longest /= 2;
    if (size > most)
        fail("the core of process %llu takes %llu bytes; raise --max-size", pid, size);
    open_core_folder(folder);
    put_core(plan, begin_core_file(size, most));
    flush();
    Note process = core_note(NT_PRPSINFO);
    const char *end = (const char *)process.body + process.body_size;
    finish_core_file(fd, pid, process.body_size < NAME_FROM_END ? "" : end - NAME_FROM_END);
    return 0;
}
