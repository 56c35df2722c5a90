#include "records.h"

#include "link.h"
#include "text.h"

enum { FORMAT_ID = 4, HAS_BUILD_ID_SIZE = 1 << 15, UPDATES_NAME = 2, LONGEST_NAME = 64 };

int records_fd = -1;
u64 samples_kept;

static u64 batch[(256 << 10) / sizeof(u64)];
static size_t used;
static int rounds_due; /* a reader takes a round's records only when the next one ends */

Attributes new_attributes(u32 type, u64 config, u64 rate, u64 flags) {
    Attributes attributes = {
        .type = type,
        .size = sizeof attributes,
        .config = config,
        .rate = rate,
        .sample_type = SAMPLE_FIELDS,
        .read_format = FORMAT_ID,
        .clock = CLOCK_MONOTONIC, /* as jitdump's times are */
    };
    flags |= FLAG_SAMPLE_ID_ALL | FLAG_USE_CLOCKID;
    /* They are bit-fields, which fill a byte from its top on a big-endian machine. */
    for (int bit = 0; flags; bit++, flags >>= 1)
        attributes.flags[bit / 8] |=
            (flags & 1) << (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? bit % 8 : 7 - bit % 8);
    return attributes;
}

void records_flush(void) {
    int error = 0;
    if (used && is_linked)
        link_send(MESSAGE_RECORDS, batch, used);
    else if (used)
        error = write_all(records_fd, batch, used);
    if (error)
        fail("the recording cannot be written further (%s); make room, or name another file",
             error_text(error));
    used = 0;
}

void *records_reserve(size_t most) {
    if (used + most > sizeof batch)
        records_flush();
    return (u8 *)batch + used;
}

void records_commit(size_t size) {
    samples_kept += ((RecordHead *)((u8 *)batch + used))->kind == RECORD_SAMPLE;
    used += size, rounds_due = 2;
}

void put_record(int kind, int misc, const void *body, size_t body_size, const void *bytes,
                size_t size, const Trailer *trailer) {
    size_t bytes_at = sizeof(RecordHead) + body_size, trailer_at = ROUND_UP(bytes_at + size, 8);
    size_t whole = trailer_at + (trailer ? sizeof *trailer : 0);
    u8 *record = records_reserve(whole);
    memset(record + trailer_at - 8, 0, 8);
    *(RecordHead *)record = (RecordHead){kind, misc, whole};
    memcpy(record + sizeof(RecordHead), body, body_size);
    memcpy(record + bytes_at, bytes, size);
    memcpy(record + trailer_at, trailer, whole - trailer_at);
    records_commit(whole);
}

void put_round(void) {
    int due = rounds_due;
    if (due)
        put_record(RECORD_FINISHED_ROUND, 0, NULL, 0, NULL, 0, NULL), rounds_due = due - 1;
}

/* A string is its size and then its bytes. A list of them has their count first. */
static void put_feature(u64 feature, const char *text, bool is_list) {
    struct {
        u32 count, size;
        char text[2 * LONGEST_NAME];
    } list = {1, sizeof list.text, ""};
    FORMAT(list.text, "%s", text);
    size_t skipped = is_list ? 0 : sizeof list.count;
    put_record(FEATURE_RECORD, 0, &feature, sizeof feature, (u8 *)&list + skipped,
               sizeof list - skipped, NULL);
}

static void put_kernel_build_id(void) {
    u8 notes[1024];
    int fd = open_file("/sys/kernel/notes", O_RDONLY);
    long size = read_all(fd, notes, sizeof notes);
    close_file(fd);
    BuildId id = build_id_in_notes(notes, MAX(size, 0));
    struct {
        int pid;
        u8 bytes[20], size, unused[3];
        char name[LONGEST_NAME];
    } entry = {.pid = -1, .size = id.size, .name = "[kernel.kallsyms]"};
    memcpy(entry.bytes, id.bytes, sizeof id.bytes);
    if (id.size)
        put_record(BUILD_ID_RECORD, MISC_KERNEL_MODE | HAS_BUILD_ID_SIZE, &entry, sizeof entry,
                   NULL, 0, NULL);
}

void put_machine(void) {
    struct {
        char system[65], node[65], release[65], version[65], machine[65], domain[65];
    } names;
    struct {
        u64 magic, size;
    } pipe_header = {0x32454c4946524550 /* PERFILE2 */, sizeof pipe_header};
    memcpy(records_reserve(sizeof pipe_header), &pipe_header, sizeof pipe_header);
    records_commit(sizeof pipe_header);
    SYSCALL(uname, &names);
    put_feature(FEATURE_HOSTNAME, names.node, false);
    put_feature(FEATURE_OS_RELEASE, names.release, false);
    put_feature(FEATURE_ARCH, names.machine, false);
    put_feature(FEATURE_COMMAND_LINE, "unspool-agent", true);
    put_kernel_build_id();
}

void put_event(const Attributes *attributes, const char *name, const u64 *ids, size_t count) {
    struct {
        u64 what, event_id;
    } update = {UPDATES_NAME, *ids};
    put_record(ATTR_RECORD, 0, attributes, sizeof *attributes, ids, count * sizeof *ids, NULL);
    put_record(EVENT_UPDATE_RECORD, 0, &update, sizeof update, name, length_of(name) + 1, NULL);
}

void put_name(int pid, int tid, const char *name, u64 time, bool is_exec) {
    struct {
        int pid, tid;
    } task = {pid, tid};
    put_record(RECORD_COMM, is_exec ? MISC_COMM_EXEC : 0, &task, sizeof task, name,
               length_of(name) + 1, &(Trailer){.pid = pid, .tid = tid, .time = time});
}

void put_lost(u64 count) {
    struct {
        u64 event_id, count;
    } lost = {0, count};
    put_record(RECORD_LOST, 0, &lost, sizeof lost, NULL, 0, &(Trailer){.time = now()});
}

static u64 register_value(const Registers *registers, int position) {
    const RegisterLayout *layout = registers->layout;
    if (position == layout->sp || position == layout->pc)
        return position == layout->sp ? registers->sp : registers->pc;
    if (position < 0 || !registers->size)
        return ~0ULL; /* unknown */
    return word_at((const u8 *)registers->saved + position * layout->word, layout->word);
}

SampleHead *copy_sample(const Attributes *event, int tid, const Registers *registers) {
    SampleHead *sample = records_reserve(LARGEST_RECORD);
    *sample = (SampleHead){.ip = registers->pc, .tid = tid, .time = now(), .cpu = -1};
    u64 *next = (u64 *)(sample + 1), mask = event->registers;
    *next++ = registers->layout->word / 4;
    for (int number = 0; mask; number++, mask >>= 1)
        if (mask & 1)
            *next++ = register_value(registers, registers->layout->by_perf_number[number]);
    size_t room = LARGEST_RECORD - ((u8 *)(next + 2) - (u8 *)sample);
    size_t size = MIN(event->stack_size, room);
    size_t copied = read_memory(tid, registers->sp, next + 1, size);
    *next++ = size = trimmed_size(copied, size);
    if (size) {
        next += size / sizeof *next;
        *next++ = copied;
    }
    sample->head = (RecordHead){RECORD_SAMPLE, MISC_USER_MODE, (u8 *)next - (u8 *)sample};
    return sample;
}
