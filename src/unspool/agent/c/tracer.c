#include "tracer.h"

#include "command.h"
#include "elf.h"
#include "proc.h"
#include "signals.h"
#include "text.h"

enum { PTRACE_DETACH = 17, PTRACE_GETREGSET = 0x4204, PTRACE_SEIZE = 0x4206 };
enum { PTRACE_INTERRUPT = 0x4207, NT_PRSTATUS = 1 };

static const RegisterLayout layouts[] = REGISTER_LAYOUTS;

static int awaited;      /* the thread that we are stopping */
static ChildEvent latest; /* what has become of it */

const RegisterLayout *register_layout(int word) {
    for (size_t n = 0; n < COUNT(layouts); n++)
        if (layouts[n].word == word)
            return &layouts[n];
    return NULL;
}

/* If a signal stopped it before we did, that must still be delivered. */
static void detach(const ChildEvent *stop) {
    SYSCALL(ptrace, PTRACE_DETACH, stop->tid, 0, stop->signal);
}

void reap_children(void) {
    take_signals();
    for (ChildEvent event; next_child_event(false, &event);) {
        if (!event.is_stopped)
            command_take_end(event.tid, event.status);
        if (event.tid == awaited)
            latest = event;
        else if (event.is_stopped)
            detach(&event);
    }
}

/* The size that the kernel gives tells a 32-bit process from one like ours. */
static int read_registers(int tid, Registers *registers) {
    struct {
        void *base;
        size_t size;
    } vector = {registers->saved, sizeof registers->saved};
    int error = SYSCALL(ptrace, PTRACE_GETREGSET, tid, NT_PRSTATUS, &vector);
    for (const RegisterLayout *layout = layouts; !error && layout < layouts + COUNT(layouts);
         layout++)
        if (vector.size >= (size_t)layout->count * layout->word) {
            const u8 *saved = (const u8 *)registers->saved;
            registers->layout = layout, registers->size = vector.size;
            registers->sp = word_at(saved + layout->sp * layout->word, layout->word);
            registers->pc = word_at(saved + layout->pc * layout->word, layout->word);
            return 0;
        }
    return error ? error : -EINVAL;
}

static int seize(int tid, u64 patience, Registers *registers) {
    int error = SYSCALL(ptrace, PTRACE_SEIZE, tid, 0, 0);
    if (error)
        return error;
    SYSCALL(ptrace, PTRACE_INTERRUPT, tid, 0, 0);
    awaited = tid, latest = (ChildEvent){0};
    for (u64 time = now(), deadline = time + patience; !latest.tid && time < deadline;) {
        wait_for(&(Watched){signal_fd, POLLIN, 0}, 1, deadline - time);
        reap_children();
        time = now();
    }
    awaited = 0;
    if (!latest.is_stopped)
        return latest.tid ? -ESRCH : -ETIMEDOUT;
    if ((error = read_registers(tid, registers)))
        detach(&latest);
    return error;
}

int stop_thread(int tid, u64 patience, Registers *registers) {
    allow_suspending(false);
    int error = seize(tid, patience, registers);
    if (error)
        allow_suspending(true);
    return error;
}

void release_thread(void) {
    detach(&latest);
    allow_suspending(true);
}

bool blocked_registers(int tid, Registers *registers) {
    char text[256];
    const char *at = READ_TEXT(text, "/proc/%d/syscall", tid);
    int words = 1;
    for (const char *letter = text; *letter; letter++)
        words += *letter == ' ';
    if (words < 3 || !(registers->layout = register_layout(word_of_thread(tid))))
        return false;
    skip_words(&at, words - 2);
    registers->size = 0;
    registers->sp = take_number(&at, 16);
    registers->pc = take_number(&at, 16);
    return true;
}

size_t read_memory(int tid, u64 address, void *buffer, size_t size) {
    char path[32];
    int fd = open_file(FORMAT(path, "/proc/%d/mem", tid), O_RDONLY);
    long count = read_at(fd, address, buffer, size);
    close_file(fd);
    return MAX(count, 0);
}

const char *why_not_traced(int pid) {
    static char text[128];
    char status[32];
    FORMAT(status, "/proc/%d/status", pid);
    int tracer = keyed_number(status, "TracerPid:"), user = SYSCALL(geteuid, 0);
    int scope = kernel_setting("yama/ptrace_scope", 0);
    if (tracer)
        return FORMAT(text, "process %d is tracing it already; detach that", tracer);
    if (user && (int)keyed_number(status, "Uid:") != user)
        return "it belongs to another user; log in as that user or as root";
    if (user && scope)
        return FORMAT(text, "kernel.yama.ptrace_scope is %d; log in as root, or make it 0", scope);
    return "ptrace is refused; log in as root, and in a container add the capability SYS_PTRACE";
}
