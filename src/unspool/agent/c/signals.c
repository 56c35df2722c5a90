#include "signals.h"

#include "link.h"

enum { SET_SIZE = SIGNAL_SET_BYTES };
enum { WNOHANG = 1, WEXITED = 4, ALL_THREADS = 0x40000000 };

#define BIT(number) (1UL << ((number) - 1))
typedef struct {
    unsigned long words[SET_SIZE / sizeof(long)];
} SignalSet;

int signal_fd = -1, ending_signal;
bool ending_signal_is_terminals;
static SignalSet first_mask;

static void set_default(int number) {
    static const long nothing[8];
    SYSCALL(rt_sigaction, number, nothing, NULL, SET_SIZE);
}

/* As nohup does to SIGHUP. */
static bool is_ignored(int number) {
    long action[8] = {0};
    SYSCALL(rt_sigaction, number, NULL, action, SET_SIZE);
    return action[SIGNAL_HANDLER_WORD] == 1;
}

void catch_signals(void) {
    SignalSet caught = {{BIT(SIGINT) | BIT(SIGTERM) | BIT(SIGCHLD)}};
    caught.words[0] |= BIT(SIGHUP) * !is_ignored(SIGHUP) | BIT(SIGQUIT) * !is_ignored(SIGQUIT);
    SignalSet blocked = {{caught.words[0] | BIT(SIGPIPE) | BIT(SIGXFSZ)}};
    set_default(SIGCHLD); /* if it is ignored, statuses are thrown away */
    SYSCALL(rt_sigprocmask, SIG_BLOCK, &blocked, &first_mask, SET_SIZE);
    signal_fd = SYSCALL(signalfd4, -1, &caught, SET_SIZE, O_NONBLOCK | O_CLOEXEC);
    if (signal_fd < 0)
        fail("this kernel has no signalfd; use one with CONFIG_SIGNALFD");
}

void restore_signals(void) {
    if (is_linked) /* the workstation ignores these, so that Ctrl-C does not cut the connection */
        set_default(SIGINT), set_default(SIGQUIT);
    SYSCALL(rt_sigprocmask, SIG_SETMASK, &first_mask, NULL, SET_SIZE);
}

void allow_suspending(bool is_allowed) {
    if (!is_linked) /* which has no terminal */
        SYSCALL(rt_sigprocmask, is_allowed ? SIG_UNBLOCK : SIG_BLOCK, &(SignalSet){{BIT(SIGTSTP)}},
                NULL, SET_SIZE);
}

void take_signals(void) {
    enum { SI_KERNEL = 0x80 };
    struct {
        u32 number, error, code, rest[29];
    } info;
    while (SYSCALL(read, signal_fd, &info, sizeof info) == sizeof info)
        if (info.number != SIGCHLD) {
            ending_signal = info.number;
            /* A hang-up goes to the session's leader alone. */
            ending_signal_is_terminals = info.code == SI_KERNEL && info.number != SIGHUP;
        }
}

/* As wait4, which the newest architectures lack. */
static int wait_for_child(int *status, int options) {
#ifdef SYS_wait4
    return SYSCALL(wait4, -1, status, options, NULL);
#else
    enum { P_ALL = 0, CLD_EXITED = 1, CLD_TRAPPED = 4 };
    struct {
        int number, error, code, pid, user, status, rest[26];
    } info = {0};
    SYSCALL(waitid, P_ALL, 0, &info, options | WEXITED, NULL);
    *status = info.code == CLD_EXITED    ? info.status << 8
              : info.code == CLD_TRAPPED ? info.status << 8 | 0x7f
                                         : info.status;
    return info.pid;
#endif
}

bool next_child_event(bool waits, ChildEvent *event) {
    int status, tid = wait_for_child(&status, ALL_THREADS | (waits ? 0 : WNOHANG));
    if (tid <= 0)
        return false;
    int fatal_signal = status & 0x7f, code = status >> 8 & 0xff, ptrace_event = status >> 16;
    *event = (ChildEvent){
        .tid = tid,
        .is_stopped = fatal_signal == 0x7f,
        .signal = ptrace_event ? 0 : code,
        .status = fatal_signal ? 128 + fatal_signal : code,
    };
    return true;
}
