/* The folder of small cores, which keeps within a size. Only files with our names are counted. */
#pragma once

#include "system.h"

/* Makes it if need be, and waits for any other crash that is being written to it. */
void open_core_folder(const char *path);

/* Deletes the oldest cores until one of `size` bytes fits within `most`. Gives the new file. */
int begin_core_file(u64 size, u64 most);

/* Gives the file its name, which has the time, the pid and the program's name. */
void finish_core_file(int fd, int pid, const char *program);

_Noreturn void cannot_write_core(int error);
