#include "full_core.h"

#include "link.h"
#include "proc.h"
#include "text.h"

enum { MANY_SEGMENTS = 0xffff, MOST_SEGMENTS = 1 << 20, MOST_OF_NOTES = 1 << 28 };

FullCore full;

static bool is_seekable;
static u64 position; /* in a pipe */
static int memory_fd = -1;
static u8 *rest; /* of a small core in a pipe, from `position` on */
static size_t rest_size;

static size_t read_input(u64 offset, void *buffer, size_t size) {
    static u8 skipped[64 << 10];
    long count = 1;
    if (is_seekable) {
        count = read_at(STDIN, offset, buffer, size);
        return MAX(count, 0);
    }
    if (rest) {
        size = offset - position < rest_size ? MIN(size, rest_size - (offset - position)) : 0;
        memcpy(buffer, rest + (offset - position), size);
        return size;
    }
    while (position < offset && count > 0)
        if ((count = read_all(STDIN, skipped, MIN(offset - position, sizeof skipped))) > 0)
            position += count;
    if (position != offset || (count = read_all(STDIN, buffer, size)) <= 0)
        return 0;
    position += count;
    return count;
}

static _Noreturn void refuse(const char *cause) {
    fail("standard input %s; name this command in kernel.core_pattern, after a |", cause);
}

static void *allocate_or_fail(u64 size) {
    void *memory = allocate(size);
    if (!memory)
        fail("there is no memory to read the core; free some");
    return memory;
}

static Segment read_segment(size_t index) {
    u8 data[LARGEST_SEGMENT_HEADER];
    size_t size = full.header.segment_size;
    if (read_input(full.header.segments_at + (u64)index * size, data, size) != size)
        refuse("is cut short");
    return parse_segment(data, full.header.word);
}

/* The first is that of the notes, which follow the table. So it tells a count that is too large
 * for the header. */
static Segment read_segments(void) {
    Segment notes = read_segment(0);
    u64 count = full.header.segment_count;
    if (count == MANY_SEGMENTS)
        count = divide(notes.offset - full.header.segments_at, full.header.segment_size);
    if (notes.type != PT_NOTE || count - 1 > MOST_SEGMENTS || notes.file_size > MOST_OF_NOTES)
        refuse("is not a core as the kernel writes one");
    full.loads = allocate_or_fail(count * sizeof(Load));
    size_t listed = count - 1;
    for (size_t n = 0; n < listed; n++)
        full.loads[n].segment = read_segment(n + 1);
    /* With kernel.core_sort_vma they come in the order of their sizes. */
    sort(full.loads, listed, sizeof(Load), offsetof(Load, segment.address));
    u64 end = 0;
    for (size_t n = 0; n < listed; n++) {
        Segment segment = full.loads[n].segment;
        bool is_sound = segment.address >= end && segment.file_size <= segment.memory_size &&
                        segment.address + segment.memory_size > segment.address;
        if (segment.type == PT_LOAD && is_sound) {
            full.loads[full.load_count++].segment = segment;
            end = segment.address + segment.memory_size;
        }
    }
    return notes;
}

Note core_note(u32 type) {
    Note note;
    EACH_NOTE(note, at)
    if (note.type == type && equals(note.owner, "CORE"))
        return note;
    return (Note){0};
}

u64 core_auxiliary_value(u64 tag) {
    Note vector = core_note(NT_AUXV);
    size_t word = full.header.word;
    for (size_t at = 0; at + 2 * word <= vector.body_size; at += 2 * word)
        if (word_at(vector.body + at, word) == tag)
            return word_at(vector.body + at + word, word);
    return 0;
}

Load *load_from(u64 address) {
    size_t low = 0, high = full.load_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (end_of(&full.loads[middle]) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low < full.load_count ? &full.loads[low] : NULL;
}

/* The note has a count and the size of a page, and then each mapping's start, end and page. */
static void mark_files(void) {
    Note files = core_note(NT_FILE);
    size_t word = full.header.word;
    u64 count = files.body_size < word ? 0 : word_at(files.body, word);
    for (size_t at = 2 * word; count-- && at + 3 * word <= files.body_size; at += 3 * word) {
        u64 start = word_at(files.body + at, word);
        Load *load = load_from(start);
        if (load && load->segment.address == start)
            load->is_file = true, load->starts_file = !word_at(files.body + at + 2 * word, word);
    }
}

/* Only if it is the process of the core, which its auxiliary vector shows. */
static int open_memory(int pid) {
    char path[32];
    u8 vector[1024];
    Note expected = core_note(NT_AUXV);
    int fd = open_file(FORMAT(path, "/proc/%d/auxv", pid), O_RDONLY);
    long size = read_all(fd, vector, sizeof vector);
    close_file(fd);
    if (!expected.body_size || size < (long)expected.body_size ||
        memcmp(vector, expected.body, expected.body_size))
        return -ESRCH;
    return open_file(FORMAT(path, "/proc/%d/mem", pid), O_RDONLY);
}

/* Once a first thread has ended, its process has its memory only through the others. */
static int open_memory_of_any_thread(int pid) {
    Folder threads;
    int fd = -ESRCH;
    open_threads(&threads, pid);
    for (int tid; (tid = next_number(&threads));)
        fd = fd < 0 ? open_memory(tid) : fd;
    return fd;
}

/* The kernel lets a process go once the end of its core is in the pipe. With pages of 64 KB, a pipe
 * holds a megabyte. */
static void read_rest_if_small(void) {
    enum { F_GETPIPE_SZ = 1032 };
    long capacity = SYSCALL(fcntl, STDIN, F_GETPIPE_SZ);
    u64 end = position;
    EACH_LOAD(load) end = MAX(end, load->segment.offset + load->segment.file_size);
    if (capacity > 0 && end - position <= 2 * (u64)capacity) {
        u8 *memory = allocate_or_fail(end - position);
        long count = read_all(STDIN, memory, end - position);
        rest = memory, rest_size = MAX(count, 0);
    }
}

void read_full_core(int pid) {
    enum { SMALLEST_ELF_HEADER = 52 };
    FileStatus status;
    is_seekable = !file_status(STDIN, &status) && status.is_regular;
    if (read_input(0, full.header_bytes, SMALLEST_ELF_HEADER) != SMALLEST_ELF_HEADER ||
        !parse_elf_header(full.header_bytes, &full.header) || full.header.type != ET_CORE)
        refuse("is not a core of this machine");
    read_input(SMALLEST_ELF_HEADER, full.header_bytes + SMALLEST_ELF_HEADER,
               full.header.header_size - SMALLEST_ELF_HEADER);
    parse_elf_header(full.header_bytes, &full.header);
    Segment notes = read_segments();
    full.notes = allocate_or_fail(notes.file_size);
    full.notes_size = read_input(notes.offset, full.notes, notes.file_size);
    if (!core_note(NT_PRSTATUS).size)
        refuse("is cut short");
    mark_files();
    read_rest_if_small();
    memory_fd = is_seekable || rest ? -1 : open_memory_of_any_thread(pid);
    full.reads_anywhere = is_seekable || rest || memory_fd >= 0;
}

bool is_within_reach(u64 address) {
    u8 byte;
    return memory_fd < 0 || read_at(memory_fd, address, &byte, 1) == 1;
}

size_t read_core_memory(u64 address, void *buffer, size_t size) {
    const Load *load = load_from(address);
    u64 inside = load ? address - load->segment.address : 0;
    if (!load || address < load->segment.address || inside >= load->segment.file_size)
        return 0;
    size = MIN(size, load->segment.file_size - inside);
    long count = memory_fd < 0 ? 0 : read_at(memory_fd, address, buffer, size);
    return count > 0 ? (size_t)count : read_input(load->segment.offset + inside, buffer, size);
}

u64 word_in_memory(u64 address) {
    u64 data;
    size_t word = full.header.word;
    return read_core_memory(address, &data, word) == word ? word_at(&data, word) : 0;
}

size_t size_of_text(u64 address) {
    char text[LONGEST_TEXT + 1];
    size_t size = read_core_memory(address, text, LONGEST_TEXT);
    text[size] = 0;
    return MIN(length_of(text) + 1, size);
}
