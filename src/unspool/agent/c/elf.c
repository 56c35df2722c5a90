#include "elf.h"

#include "text.h"

enum { NT_GNU_BUILD_ID = 3 };

#define HEADER_OF(Word)                                                 \
    struct {                                                            \
        u8 identity[16];                                                \
        u16 type, machine;                                              \
        u32 version;                                                    \
        Word entry, segments_at, sections_at;                           \
        u32 flags;                                                      \
        u16 header_size, segment_size, segment_count;                   \
        u16 section_size, section_count, section_names;                 \
    } __attribute__((packed))
typedef HEADER_OF(u32) Header32;
typedef HEADER_OF(u64) Header64;

typedef struct __attribute__((packed)) {
    u32 type, offset, address, physical, file_size, memory_size, flags, alignment;
} Segment32;
typedef struct __attribute__((packed)) {
    u32 type, flags;
    u64 offset, address, physical, file_size, memory_size, alignment;
} Segment64;

/* A field of whichever of the two structures `word` says. */
#define GET(Kind, field) \
    (word == 4 ? ((const Kind##32 *)data)->field : ((const Kind##64 *)data)->field)
#define SET(Kind, field, value) \
    (word == 4 ? (((Kind##32 *)data)->field = value) : (((Kind##64 *)data)->field = value))

u64 word_at(const void *data, int word) {
    u32 narrow;
    u64 wide;
    memcpy(word == 4 ? (void *)&narrow : &wide, data, word);
    return word == 4 ? narrow : wide;
}

bool parse_elf_header(const u8 *data, ElfHeader *header) {
    int word = 4 * data[4], order = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? 1 : 2;
    if (memcmp(data, "\177ELF", 4) || (word != 4 && word != 8) || data[5] != order)
        return false;
    u32 sections_size = (u32)GET(Header, section_size) * GET(Header, section_count);
    *header = (ElfHeader){
        .word = word,
        .type = GET(Header, type),
        .header_size = word == 4 ? sizeof(Header32) : sizeof(Header64),
        .segment_size = word == 4 ? sizeof(Segment32) : sizeof(Segment64),
        .segment_count = GET(Header, segment_count),
        .segments_at = GET(Header, segments_at),
        .sections_end = GET(Header, sections_at) + sections_size,
    };
    return true;
}

void set_segment_table(u8 *data, int word, u64 at, size_t count) {
    SET(Header, segments_at, at), SET(Header, segment_count, count);
    SET(Header, sections_at, 0), SET(Header, section_count, 0), SET(Header, section_names, 0);
}

Segment parse_segment(const u8 *data, int word) {
    return (Segment){
        .type = GET(Segment, type),
        .flags = GET(Segment, flags),
        .offset = GET(Segment, offset),
        .address = GET(Segment, address),
        .file_size = GET(Segment, file_size),
        .memory_size = GET(Segment, memory_size),
        .alignment = GET(Segment, alignment),
    };
}

void encode_segment(u8 *data, int word, const Segment *from) {
    SET(Segment, type, from->type), SET(Segment, flags, from->flags);
    SET(Segment, offset, from->offset), SET(Segment, alignment, from->alignment);
    SET(Segment, address, from->address), SET(Segment, physical, 0);
    SET(Segment, file_size, from->file_size), SET(Segment, memory_size, from->memory_size);
}

bool parse_note(const u8 *data, size_t size, Note *note) {
    struct {
        u32 owner_size, body_size, type;
    } head;
    if (size < sizeof head)
        return false;
    memcpy(&head, data, sizeof head);
    u64 body_at = sizeof head + ROUND_UP((u64)head.owner_size, 4);
    u64 end = body_at + ROUND_UP((u64)head.body_size, 4);
    if (end > size)
        return false;
    const char *owner = (const char *)data + sizeof head;
    bool is_named = head.owner_size && !owner[head.owner_size - 1];
    *note = (Note){head.type, is_named ? owner : "", data + body_at, head.body_size, end};
    return true;
}

BuildId build_id_in_notes(const u8 *notes, size_t size) {
    BuildId id = {0};
    Note note;
    for (size_t at = 0; !id.size && parse_note(notes + at, size - at, &note); at += note.size)
        if (note.type == NT_GNU_BUILD_ID && equals(note.owner, "GNU")) {
            id.size = MIN(note.body_size, sizeof id.bytes);
            memcpy(id.bytes, note.body, id.size);
        }
    return id;
}

static bool read_header(int fd, u64 start, ElfHeader *header) {
    u8 data[LARGEST_ELF_HEADER];
    return read_at(fd, start, data, sizeof data) == sizeof data && parse_elf_header(data, header);
}

BuildId build_id_of_file(int fd, u64 start) {
    BuildId id = {0};
    ElfHeader header;
    u8 table[32 * LARGEST_SEGMENT_HEADER], notes[2048];
    if (!read_header(fd, start, &header))
        return id;
    size_t table_size = MIN(header.segment_count * header.segment_size, sizeof table);
    if (read_at(fd, start + header.segments_at, table, table_size) != (long)table_size)
        return id;
    for (size_t at = 0; at + header.segment_size <= table_size; at += header.segment_size) {
        Segment segment = parse_segment(table + at, header.word);
        if (segment.type == PT_NOTE && !id.size) {
            size_t wanted = MIN(segment.file_size, sizeof notes);
            long size = read_at(fd, start + segment.offset, notes, wanted);
            id = build_id_in_notes(notes, MAX(size, 0));
        }
    }
    return id;
}

int word_of_thread(int tid) {
    char path[32];
    ElfHeader header;
    int fd = open_file(FORMAT(path, "/proc/%d/exe", tid), O_RDONLY);
    bool is_known = read_header(fd, 0, &header);
    close_file(fd);
    return is_known ? header.word : 0;
}
