/* The headers of an ELF file of either class, in our own byte order. */
#pragma once

#include "system.h"

enum { ET_CORE = 4 };
enum { PT_LOAD = 1, PT_DYNAMIC = 2, PT_NOTE = 4, PT_PHDR = 6 };
enum { PF_X = 1, PF_W = 2 };
enum { LARGEST_ELF_HEADER = 64, LARGEST_SEGMENT_HEADER = 56 };

typedef struct {
    int word; /* 4 or 8 */
    int type;
    size_t header_size, segment_size, segment_count;
    u64 segments_at;
    u64 sections_end;
} ElfHeader;

typedef struct {
    u32 type, flags;
    u64 offset, address, file_size, memory_size, alignment;
} Segment;

typedef struct {
    u32 type;
    const char *owner;
    const u8 *body;
    size_t body_size;
    size_t size; /* of the whole note */
} Note;

typedef struct {
    u8 size, unused[3], bytes[20];
} BuildId; /* as in an MMAP2 record */

u64 word_at(const void *data, int word);

/* `data` has LARGEST_ELF_HEADER bytes. False if they are no header. */
bool parse_elf_header(const u8 *data, ElfHeader *header);
void set_segment_table(u8 *data, int word, u64 at, size_t count); /* and no sections */

Segment parse_segment(const u8 *data, int word);
void encode_segment(u8 *data, int word, const Segment *segment);

/* False if no whole note lies in the `size` bytes. */
bool parse_note(const u8 *data, size_t size, Note *note);

/* Their size is 0 where there is none. `start` is where the image begins in the file. */
BuildId build_id_in_notes(const u8 *notes, size_t size);
BuildId build_id_of_file(int fd, u64 start);

/* Of the program that a thread runs, or 0. */
int word_of_thread(int tid);
