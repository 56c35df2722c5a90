#include "proc.h"

#include "text.h"

#define CLOCK_TICK (10 * MILLISECOND) /* of the times in /proc, whatever the kernel's own is */

char *read_text(char *out, size_t size, const char *pattern, ...) {
    char path[128];
    va_list values;
    va_start(values, pattern);
    int fd = open_file(format_list(path, sizeof path, pattern, values), O_RDONLY);
    va_end(values);
    long count = fd < 0 ? 0 : SYSCALL(read, fd, out, size - 1);
    close_file(fd);
    out[MAX(count, 0)] = 0;
    return out;
}

int kernel_setting(const char *name, int otherwise) {
    char text[24];
    const char *at = READ_TEXT(text, "/proc/sys/kernel/%s", name);
    if (!*at)
        return otherwise;
    return *at == '-' ? -1 : (int)take_number(&at, 10);
}

u64 keyed_number(const char *path, const char *key) {
    Lines lines;
    u64 number = 0;
    open_lines(&lines, path);
    for (const char *line; (line = next_line(&lines));)
        if ((line = after(line, key)))
            number = take_number(&line, 10);
    return number;
}

void open_lines(Lines *lines, const char *path) {
    lines->fd = open_file(path, O_RDONLY);
    lines->start = lines->end = 0;
}

char *next_line(Lines *lines) {
    for (;;) {
        char *line = lines->buffer + lines->start, *end = lines->buffer + lines->end;
        for (char *at = line; at < end; at++)
            if (*at == '\n') {
                *at = 0;
                lines->start = at + 1 - lines->buffer;
                return line;
            }
        size_t kept = MIN((size_t)(end - line), sizeof lines->buffer - 64);
        memmove(lines->buffer, line, kept);
        long count = SYSCALL(read, lines->fd, lines->buffer + kept, sizeof lines->buffer - kept);
        if (count <= 0) {
            close_file(lines->fd);
            return NULL;
        }
        lines->start = 0, lines->end = kept + count;
    }
}

void open_folder(Folder *folder, const char *path) {
    folder->fd = open_file(path, O_RDONLY);
    folder->start = folder->end = 0;
}

const char *next_name(Folder *folder) {
    struct {
        u64 inode, next;
        u16 size;
        u8 kind;
        char name[];
    } *entry;
    if (folder->start >= folder->end) {
        folder->start = 0;
        folder->end = SYSCALL(getdents64, folder->fd, folder->buffer, sizeof folder->buffer);
    }
    if (folder->end <= 0) {
        close_file(folder->fd);
        return NULL;
    }
    entry = (void *)((u8 *)folder->buffer + folder->start);
    folder->start += entry->size;
    return entry->name;
}

int next_number(Folder *folder) {
    u64 number;
    for (const char *name; (name = next_name(folder));)
        if (parse_number(name, 1, 1 << 30, &number))
            return number;
    return 0;
}

void open_threads(Folder *folder, int pid) {
    char path[32];
    open_folder(folder, FORMAT(path, "/proc/%d/task", pid));
}

bool read_task(int pid, int tid, Task *task) {
    char text[640];
    const char *name = tid ? READ_TEXT(text, "/proc/%d/task/%d/stat", pid, tid)
                           : READ_TEXT(text, "/proc/%d/stat", pid);
    const char *at = text + length_of(text);
    while (at > text && *at != ')') /* the last, as a name may have any letters */
        at--;
    if (at == text)
        return false;
    while (*name++ != '(') {
    }
    *task = (Task){.state = at[2]};
    memcpy(task->name, name, MIN((size_t)(at - name), sizeof task->name - 1));
    skip_words(&at, 2);
    task->parent = take_number(&at, 10);
    skip_words(&at, 5);
    task->page_faults = take_number(&at, 10);
    skip_words(&at, 3);
    u64 in_user_mode = take_number(&at, 10);
    task->cpu_time = (in_user_mode + take_number(&at, 10)) * CLOCK_TICK;
    skip_words(&at, 4);
    task->threads = take_number(&at, 10);
    skip_words(&at, 1);
    task->started = take_number(&at, 10);
    task->memory_size = take_number(&at, 10);
    skip_words(&at, 4);
    task->stack_start = take_number(&at, 10);
    return true;
}

bool process_has_ended(int pid) {
    Task task;
    return !read_task(pid, pid, &task) ||
           ((task.state == 'Z' || task.state == 'X') && task.threads <= 1);
}

int process_of_thread(int tid) {
    char path[32];
    return keyed_number(FORMAT(path, "/proc/%d/status", tid), "Tgid:");
}

Mapping parse_mapping(const char *line) {
    Mapping mapping;
    mapping.start = take_number(&line, 16);
    line += *line == '-';
    mapping.end = take_number(&line, 16);
    skip_words(&line, 0);
    mapping.is_code = length_of(line) > 2 && line[2] == 'x';
    skip_words(&line, 1);
    mapping.offset = take_number(&line, 16);
    skip_words(&line, 1);
    mapping.inode = take_number(&line, 10);
    skip_words(&line, 0);
    mapping.name = line;
    return mapping;
}
