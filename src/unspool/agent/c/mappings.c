#include "mappings.h"

#include "pins.h"
#include "text.h"

enum { PROT_READ = 1, PROT_EXEC = 4, MAP_PRIVATE = 2, KERNEL_PID = -1 };

void put_mapping(const MappingRecord *record, const char *name, const Trailer *trailer) {
    static char identified_name[PATH_MAX + 32];
    MappingRecord identified = *record;
    FORMAT(identified_name, "%s", name);
    if (!(record->head.misc & MISC_MMAP_DATA))
        identify(&identified, identified_name, sizeof identified_name);
    put_record(RECORD_MMAP2, identified.head.misc, &identified.pid,
               sizeof identified - sizeof identified.head, identified_name,
               length_of(identified_name) + 1, trailer);
}

static void put_kernel_mapping(u64 start, u64 size, u64 offset, const char *name) {
    struct {
        int pid, tid;
        u64 start, size, offset;
    } body = {KERNEL_PID, 0, start, size, offset};
    put_record(RECORD_MMAP, MISC_KERNEL_MODE, &body, sizeof body, name, length_of(name) + 1,
               &(Trailer){0});
}

/* The first symbol of the kernel's code, by which a reader knows how far this boot has moved it. */
static u64 kernel_start(char *mapping_name, size_t size) {
    Lines lines;
    open_lines(&lines, "/proc/kallsyms");
    for (const char *line; (line = next_line(&lines));)
        if (ends_with(line, " _text") || ends_with(line, " _stext")) {
            u64 address = take_number(&line, 16);
            skip_words(&line, 1);
            format(mapping_name, size, "[kernel.kallsyms]%s", line);
            close_file(lines.fd);
            return address;
        }
    return 0;
}

/* Each line is: name size users dependencies state address. */
void describe_kernel(void) {
    char name[96];
    u64 start = kernel_start(name, sizeof name);
    Lines lines;
    if (!start)
        return;
    put_kernel_mapping(start, ~0ULL - start, start, name); /* modules then take their parts of it */
    open_lines(&lines, "/proc/modules");
    for (char *line; (line = next_line(&lines));) {
        const char *at = line;
        skip_words(&at, 1);
        if (at > line)
            line[at - line - 1] = 0;
        u64 size = take_number(&at, 10);
        skip_words(&at, 3);
        u64 address = take_number(&at, 16);
        if (address)
            put_kernel_mapping(address, size, 0, FORMAT(name, "[%s]", line));
    }
}

/* The data of files always comes too: it tells whose code was moved to anonymous memory. */
bool describe_mappings(int pid, int tid, u64 time, bool with_all_data) {
    bool has_any = false;
    char path[32];
    Lines lines;
    open_lines(&lines, FORMAT(path, "/proc/%d/maps", tid));
    for (const char *line; (line = next_line(&lines)); has_any = true) {
        Mapping mapping = parse_mapping(line);
        MappingRecord record = {
            .head.misc = MISC_USER_MODE | (mapping.is_code ? 0 : MISC_MMAP_DATA),
            .pid = pid,
            .tid = tid,
            .start = mapping.start,
            .size = mapping.end - mapping.start,
            .offset = mapping.offset,
            .inode = mapping.inode,
            .protection = PROT_READ | (mapping.is_code ? PROT_EXEC : 0),
            .flags = MAP_PRIVATE,
        };
        /* [vsyscall] is the kernel's, and would make a process seem 64-bit. */
        bool is_wanted = mapping.is_code || mapping.inode || with_all_data;
        if (is_wanted && !equals(mapping.name, "[vsyscall]"))
            put_mapping(&record, *mapping.name ? mapping.name : "//anon",
                        &(Trailer){.pid = pid, .tid = tid, .time = time});
    }
    return has_any;
}

void describe_process(int pid, bool with_all_data) {
    bool is_mapped = false; /* the first thread may have ended */
    Folder threads;
    Task task;
    open_threads(&threads, pid);
    for (int tid; (tid = next_number(&threads));) {
        if (read_task(pid, tid, &task))
            put_name(pid, tid, task.name, 0, false);
        is_mapped = is_mapped || describe_mappings(pid, tid, 0, with_all_data);
    }
}
