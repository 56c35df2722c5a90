/* The records of a recording, in the form that perf writes to a pipe, and where they go. */
#pragma once

#include "elf.h"
#include "proc.h"
#include "tracer.h"

enum { LARGEST_RECORD = 65528 };
enum { MISC_COMM_EXEC = 1 << 13 };

/* Every event has these, so that one piece of code reads or makes the samples of all. */
#define SAMPLE_FIELDS                                                                     \
    (FIELD_IDENTIFIER | FIELD_IP | FIELD_TID | FIELD_TIME | FIELD_CPU | FIELD_PERIOD | \
     FIELD_CALLCHAIN | FIELD_REGS_USER | FIELD_STACK_USER)

typedef struct {
    u32 type, size;
    u64 config, rate, sample_type, read_format;
    u8 flags[8];
    u32 watermark, breakpoint_type;
    u64 breakpoint[2], branch_sample_type, registers;
    u32 stack_size;
    int clock;
    u64 unused[2];
} Attributes; /* struct perf_event_attr */

typedef struct {
    u32 kind;
    u16 misc, size;
} RecordHead;

/* What ends every record but a sample. */
typedef struct {
    int pid, tid;
    u64 time, cpu, event_id;
} Trailer;

/* The chain follows; the ABI and the registers; the stack's size, its bytes, and how many count. */
typedef struct {
    RecordHead head;
    u64 event_id, ip;
    int pid, tid;
    u64 time;
    int cpu, unused;
    u64 period, chain_length;
} SampleHead;

typedef struct {
    RecordHead head;
    int pid, tid;
    u64 start, size, offset;
    union {
        struct {
            u32 major, minor;
            u64 inode, generation;
        };
        BuildId build_id;
    };
    u32 protection, flags;
    char name[];
} MappingRecord;

/* Where they go if there is no link. */
extern int records_fd;
extern u64 samples_kept;

/* `flags` is made of FLAG_ bits. */
Attributes new_attributes(u32 type, u64 config, u64 rate, u64 flags);

/* Room for the next record, which `records_commit` then adds. Nothing may be added in between. */
void *records_reserve(size_t most);
void records_commit(size_t size);
void records_flush(void);

/* The header: first the machine, and then each event. */
void put_machine(void);
void put_event(const Attributes *attributes, const char *name, const u64 *ids, size_t count);

/* `body` and then `bytes`, which are padded. Only the kernel's kinds of record have a trailer. */
void put_record(int kind, int misc, const void *body, size_t body_size, const void *bytes,
                size_t size, const Trailer *trailer);

void put_name(int pid, int tid, const char *name, u64 time, bool is_exec);
void put_lost(u64 count);

/* Tells the reader that every ring has been emptied. */
void put_round(void);

/* A sample that the kernel did not make, of a thread whose stack can be read now. It is reserved,
 * and left to the caller to commit: a thread that is stopped must first be let go. */
SampleHead *copy_sample(const Attributes *event, int tid, const Registers *registers);

/* The room to give a copy. If it was not cut short it has some to spare, as the kernel's has. */
static inline u64 trimmed_size(u64 copied, u64 size) { return MIN((copied + 8) & ~7ULL, size); }
