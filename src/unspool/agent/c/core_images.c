#include "core_images.h"

#include "core_plan.h"
#include "full_core.h"

enum { LARGEST_KERNEL_CODE = 16 << 10, USUAL_HEADERS = 1024, MOST_LIBRARIES = 4096 };
enum { DT_DEBUG = 21 };

/* What tells the build: its headers, and its notes as far as the kernel has kept them. */
static void keep_image_header(u64 start) {
    static u8 page[PAGE];
    ElfHeader header;
    size_t size = full.reads_anywhere ? read_core_memory(start, page, sizeof page) : 0;
    if (!full.reads_anywhere)
        keep_range(start, PAGE);
    if (size < LARGEST_ELF_HEADER || !parse_elf_header(page, &header) || header.segments_at > size)
        return;
    u64 table_end = header.segments_at + header.segment_count * header.segment_size;
    keep_range(start, MAX(MIN(table_end, PAGE), USUAL_HEADERS));
    for (u64 at = header.segments_at; at + header.segment_size <= MIN(table_end, size);
         at += header.segment_size) {
        Segment segment = parse_segment(page + at, header.word);
        if (segment.type == PT_NOTE)
            keep_range(start, MIN(segment.offset + segment.file_size, PAGE));
    }
}

static void keep_string(u64 address) {
    keep_range(address, ROUND_UP(size_of_text(address), 8)); /* gdb reads by the word */
}

/* The program's dynamic section, by its headers in memory. */
static Range dynamic_section(void) {
    u64 table = core_auxiliary_value(AT_PHDR), entries = core_auxiliary_value(AT_PHNUM), bias = 0;
    size_t size = full.header.segment_size;
    u8 data[LARGEST_SEGMENT_HEADER];
    for (size_t n = 0; n < MIN(entries, 256); n++) {
        if (read_core_memory(table + n * size, data, size) != size)
            break;
        Segment segment = parse_segment(data, full.header.word);
        bias = segment.type == PT_PHDR ? table - segment.address : bias;
        if (segment.type == PT_DYNAMIC)
            return (Range){bias + segment.address,
                           bias + segment.address + MIN(segment.memory_size, PAGE)};
    }
    return (Range){0};
}

/* The address of the word that an entry of the dynamic section keeps for r_debug, or 0. */
static u64 debug_slot(u64 entry) {
    u64 tag = word_in_memory(entry), value_at = entry + full.header.word;
#ifdef DT_DEBUG_ABSOLUTE
    if (tag == DT_DEBUG_ABSOLUTE)
        return word_in_memory(value_at);
    if (tag == DT_DEBUG_RELATIVE) {
        u64 sum = entry + word_in_memory(value_at);
        return full.header.word == 4 ? (u32)sum : sum;
    }
#endif
    return tag == DT_DEBUG ? value_at : 0;
}

/* gdb finds the libraries by the loader's list: DT_DEBUG, r_debug, and each link_map. */
static void keep_loaders_list(void) {
    enum { FIRST_MAP = 1, DEBUG_WORDS = 6, MAP_NAME = 1, NEXT_MAP = 3, MAP_WORDS = 5 };
    size_t word = full.header.word;
    Range dynamic = dynamic_section();
    u64 slot = 0, debug = 0;
    keep_range(dynamic.start, dynamic.end - dynamic.start);
    for (u64 entry = dynamic.start; entry < dynamic.end && !debug; entry += 2 * word)
        debug = (slot = debug_slot(entry)) ? word_in_memory(slot) : 0;
    if (!debug)
        return;
    keep_range(slot, word);
    keep_range(debug, DEBUG_WORDS * word);
    u64 map = word_in_memory(debug + FIRST_MAP * word);
    for (int n = 0; map && n < MOST_LIBRARIES; n++, map = word_in_memory(map + NEXT_MAP * word)) {
        keep_range(map, MAP_WORDS * word);
        keep_string(word_in_memory(map + MAP_NAME * word));
    }
}

void keep_images(void) {
    u64 vdso = core_auxiliary_value(AT_SYSINFO_EHDR);
    bool lists_files = core_note(NT_FILE).size; /* not if there were very many */
    EACH_LOAD(load) {
        const Segment *segment = &load->segment;
        bool is_kernels_code = /* as is the page of ARM's signal trampolines */
            !load->is_file && (segment->flags & (PF_X | PF_W)) == PF_X &&
            segment->memory_size <= LARGEST_KERNEL_CODE && is_within_reach(segment->address);
        if (segment->address == vdso || is_kernels_code)
            keep_range(segment->address, segment->memory_size);
        else if (load->starts_file || (!lists_files && full.reads_anywhere))
            keep_image_header(segment->address);
    }
    if (full.reads_anywhere)
        keep_loaders_list();
}
