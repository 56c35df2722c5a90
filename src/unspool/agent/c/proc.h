/* Reading /proc, and folders. */
#pragma once

#include "system.h"

/* The start of a small file, with a NUL after it. Empty if it cannot be read. */
__attribute__((format(printf, 3, 4))) char *read_text(char *out, size_t size, const char *, ...);
#define READ_TEXT(array, ...) read_text(array, sizeof(array), __VA_ARGS__)

/* The number of a file in /proc/sys/kernel, or `otherwise`. */
int kernel_setting(const char *name, int otherwise);

/* The first number on the line that starts with `key`, as in /proc/PID/status. 0 if none does. */
u64 keyed_number(const char *path, const char *key);

typedef struct {
    int fd;
    size_t start, end;
    char buffer[2 * PATH_MAX];
} Lines;

void open_lines(Lines *lines, const char *path);
/* With no newline, and cut if it is too long. NULL at the end, where the file is closed. */
char *next_line(Lines *lines);

typedef struct {
    int fd, start, end;
    u64 buffer[256];
} Folder;

void open_folder(Folder *folder, const char *path);
/* NULL or 0 at the end, where the folder is closed. */
const char *next_name(Folder *folder);
int next_number(Folder *folder);

/* For next_number. */
void open_threads(Folder *folder, int pid);

typedef struct {
    char name[16];
    char state;
    int parent, threads;
    u64 page_faults, cpu_time;
    u64 started;
    u64 memory_size;
    u64 stack_start;
} Task;

/* Of one thread, or with `tid` 0 of the whole process. False if it has gone. */
bool read_task(int pid, int tid, Task *task);

/* Whether it has ended. A first thread that has is a zombie while the others run. */
bool process_has_ended(int pid);

int process_of_thread(int tid);

typedef struct {
    u64 start, end, offset, inode;
    bool is_code;
    const char *name; /* in the line; empty for anonymous memory */
} Mapping;

Mapping parse_mapping(const char *line);
