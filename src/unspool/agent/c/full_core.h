/* The kernel's core, on standard input: its headers, its notes and the memory that it holds.
 *
 * The kernel keeps the process until it has written the whole core to the pipe. So only the notes
 * are read from there, and the memory from /proc: a process of gigabytes takes no longer. */
#pragma once

#include "elf.h"

enum { NT_PRSTATUS = 1, NT_PRPSINFO = 3, NT_AUXV = 6, NT_FILE = 0x46494c45 };

typedef struct {
    Segment segment;
    bool is_file;      /* it maps one */
    bool starts_file;  /* from its first byte */
    bool holds_thread; /* a thread's stack pointer is in it */
} Load;
_Static_assert(sizeof(Load) <= 64, "for sort");

static inline u64 end_of(const Load *load) {
    return load->segment.address + load->segment.memory_size;
}

typedef struct {
    u8 header_bytes[LARGEST_ELF_HEADER];
    ElfHeader header;
    Load *loads; /* in the order of their addresses */
    size_t load_count;
    u8 *notes;
    size_t notes_size;
    /* False if it comes through a pipe and its process has gone. It can be read only forwards. */
    bool reads_anywhere;
} FullCore;

extern FullCore full;

#define EACH_LOAD(load) for (Load *load = full.loads; load < full.loads + full.load_count; load++)
#define EACH_NOTE(note, at) \
    for (size_t at = 0; parse_note(full.notes + at, full.notes_size - at, &note); at += note.size)

void read_full_core(int pid);

/* The first of the kernel's notes of a type. Its size is 0 if there is none. */
Note core_note(u32 type);
u64 core_auxiliary_value(u64 tag);

/* The first that ends after the address, or NULL. */
Load *load_from(u64 address);

/* False if it could be had only by reading the pipe as far as that. So it is with a page that the
 * kernel lends to every process, as ARM's [vectors] and x86's [vsyscall], which come last. */
bool is_within_reach(u64 address);

/* Within one segment. Gives how much there was. */
size_t read_core_memory(u64 address, void *buffer, size_t size);

/* 0 if it cannot be read. */
u64 word_in_memory(u64 address);

/* With its NUL. The most is one byte more than unspool shows, so that it marks the cut. */
enum { LONGEST_TEXT = 4097 };
size_t size_of_text(u64 address);
