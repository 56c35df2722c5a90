#include "core_folder.h"

#include "link.h"
#include "proc.h"
#include "text.h"

enum { LOCK_EX = 2 };
static const char PREFIX[] = "unspool-", SUFFIX[] = ".core";

static const char *folder;
static char partial[PATH_MAX];

_Noreturn void cannot_write_core(int error) {
    fail("%s cannot be written (%s); name another folder", folder, error_text(error));
}

/* The lock is held until we end. With it, a partial file can only be one that a power cut left. */
void open_core_folder(const char *path) {
    folder = path;
    int error = SYSCALL(mkdirat, AT_FDCWD, path, 0700), fd = open_file(path, O_RDONLY);
    if (fd < 0)
        cannot_write_core(error == -EEXIST ? fd : error);
    SYSCALL(flock, fd, LOCK_EX);
    SYSCALL(unlinkat, AT_FDCWD, FORMAT(partial, "%s/.%spartial", folder, PREFIX), 0);
}

/* Of all our cores. `oldest` has room for a path. */
static u64 measure(char *oldest) {
    char path[PATH_MAX];
    u64 total = 0, earliest = ~0ULL;
    Folder files;
    open_folder(&files, folder);
    for (const char *name; (name = next_name(&files));) {
        FileStatus status;
        if (!after(name, PREFIX) || !ends_with(name, SUFFIX))
            continue;
        int fd = open_file(FORMAT(path, "%s/%s", folder, name), O_NOFOLLOW | O_NONBLOCK);
        if (!file_status(fd, &status) && status.is_regular) {
            total += status.stamp.size;
            if (status.stamp.modified < earliest)
                earliest = status.stamp.modified, memcpy(oldest, path, sizeof path);
        }
        close_file(fd);
    }
    return total;
}

int begin_core_file(u64 size, u64 most) {
    char oldest[PATH_MAX];
    int error = 0;
    while (!error && measure(oldest) + size > most)
        error = SYSCALL(unlinkat, AT_FDCWD, oldest, 0);
    int fd = error ? error : open_file(partial, O_WRONLY | O_CREAT | O_EXCL);
    if (fd < 0)
        cannot_write_core(fd);
    unfinished_file = partial;
    return fd;
}

static bool is_taken(const char *path) {
    int fd = open_file(path, O_NONBLOCK);
    close_file(fd);
    return fd >= 0;
}

void finish_core_file(int fd, int pid, const char *program) {
    char name[17] = "", path[PATH_MAX];
    for (size_t n = 0; n < sizeof name - 1 && program[n]; n++) { /* a program names itself */
        char lower = program[n] | 0x20;
        bool is_plain = (lower >= 'a' && lower <= 'z') || (program[n] >= '0' && program[n] <= '9');
        name[n] = is_plain ? program[n] : '_';
    }
    /* With no battery for its clock, a board crashes at the same time and pid after each boot. */
    u64 time = divide(clock_time(CLOCK_REALTIME), SECOND);
    while (is_taken(FORMAT(path, "%s/%s%llu-%d-%s%s", folder, PREFIX, time, pid, name, SUFFIX)))
        time++;
    SYSCALL(fsync, fd); /* a watchdog may be about to cut the power */
    int error = rename_file(AT_FDCWD, partial, path);
    if (error)
        cannot_write_core(error);
}
