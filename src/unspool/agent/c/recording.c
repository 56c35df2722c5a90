#include "recording.h"

#include "command.h"
#include "options.h"
#include "pins.h"
#include "refusals.h"
#include "signals.h"
#include "text.h"

#define GRACE (5 * SECOND)            /* for a command on a board to end, before it is killed */
#define LOOK_TIME (100 * MILLISECOND) /* between looks at whether a process has ended */

u64 samples_lost;

static enum { IDLE, SAMPLING, STOPPED } phase;
static const Sampler *sampler;
static u64 time_is_up = ~0ULL, grace_ends, next_look;
static bool has_timed_out;

/* A thread stands for its process, which is then listed once. */
static void find_processes(void) {
    size_t count = options.pid_count;
    EACH_PID(pid) {
        int process = process_of_thread(*pid);
        if (!process)
            fail_for_lack_of(*pid);
        *pid = process;
    }
    options.pid_count = 0;
    for (size_t n = 0; n < count; n++)
        add_pid(options.pids[n]);
}

ReadyMessage recording_prepare(void) {
    const char *cause, *advice;
    if (options.command)
        add_pid(command_prepare(options.command));
    else
        find_processes();
    raise_file_limit(); /* after the fork, so that the command has the limit that it would have */
    if (!(sampler = open_events(&cause, &advice)))
        sampler = open_ptrace_sampler(cause, advice);
    put_machine();
    sampler->describe();
    return sampler->abilities;
}

void recording_start(void) {
    sampler->start();
    if (options.command)
        command_start();
    if (options.duration)
        time_is_up = now() + options.duration;
    phase = SAMPLING;
}

void recording_stop(int signal) {
    if (phase == SAMPLING) {
        sampler->finish();
        put_round();
        records_flush();
        phase = STOPPED, grace_ends = now() + GRACE;
    }
    if (signal)
        command_signal(signal);
}

static bool target_has_ended(u64 time) {
    if (options.command)
        return !command_is_running();
    if (options.all || time < next_look)
        return false;
    next_look = time + LOOK_TIME;
    for (size_t n = options.pid_count; n--;) /* one that has ended goes: its pid may come again */
        if (process_has_ended(options.pids[n]))
            options.pids[n] = options.pids[--options.pid_count];
    return !options.pid_count;
}

void recording_wait(Watched *watched, int count, u64 timeout) {
    Watched *signals = watched + count, *rings = signals + 1;
    u64 time = now(), deadline = time + timeout, samplers_deadline;
    int ring_count = 0;
    *signals = (Watched){signal_fd, POLLIN, 0};
    if (phase == SAMPLING) {
        ring_count = sampler->watch(rings, &samplers_deadline);
        deadline = MIN(MIN(deadline, time_is_up), samplers_deadline);
    }
    wait_for(watched, count + 1 + ring_count, deadline > time ? deadline - time : 0);
    if (signals->happened)
        reap_children();
    if (phase == SAMPLING) {
        sampler->advance(rings);
        has_timed_out = (time = now()) >= time_is_up;
        if (has_timed_out || target_has_ended(time))
            recording_stop(SIGTERM);
    } else if (phase == STOPPED && is_linked && now() > grace_ends) {
        command_signal(SIGKILL);
    }
}

bool recording_has_ended(void) { return phase == STOPPED && !command_is_running(); }

int recording_status(void) {
    return has_timed_out && command_status() == 128 + SIGTERM ? 0 : command_status();
}

static _Noreturn void cannot_write(int error) {
    fail("%s cannot be written (%s); name another file with -o", options.output, error_text(error));
}

/* A pipe, a device or a link, as /dev/stdout is, is written to. An earlier file stays until the
 * recording has started. */
static bool is_replaced(const char *path) {
    FileStatus status;
    int fd = open_file(path, O_WRONLY | O_NOFOLLOW);
    if (fd == -ELOOP) {
        if ((records_fd = open_file(path, O_WRONLY | O_CREAT | O_TRUNC)) < 0)
            cannot_write(records_fd);
        return false;
    }
    if (fd == -EISDIR || fd == -EACCES || fd == -EROFS)
        cannot_write(fd);
    if (fd < 0 || file_status(fd, &status) || status.is_regular) {
        close_file(fd);
        return true;
    }
    records_fd = fd;
    return false;
}

/* The file is whole at every moment, as it has the form of a pipe. */
int record_to_file(char **words) {
    static Watched watched[MOST_WATCHED];
    static char partial[PATH_MAX];
    parse_options(words);
    if (!options.output)
        usage("name the file to write with -o", "");
    if (equals(options.output, "-"))
        records_fd = STDOUT;
    else if (is_replaced(options.output))
        FORMAT(partial, "%s.%d.partial", options.output, (int)SYSCALL(getpid, 0));
    catch_signals();
    if (*partial && (records_fd = open_file(partial, O_WRONLY | O_CREAT | O_EXCL)) < 0)
        cannot_write(records_fd);
    unfinished_file = *partial ? partial : NULL;
    recording_prepare();
    recording_start();
    records_flush();
    int error = *partial ? rename_file(AT_FDCWD, partial, options.output) : 0;
    if (error)
        cannot_write(error);
    unfinished_file = NULL;
    while (!recording_has_ended()) {
        recording_wait(watched, 0, SECOND);
        if (ending_signal)
            recording_stop(ending_signal_is_terminals ? 0 : ending_signal), ending_signal = 0;
    }
    SYSCALL(fsync, records_fd);
    notice("%llu samples are in %s; read it with `unspool report`", samples_kept, options.output);
    if (samples_lost)
        notice("%llu samples were lost; record with a lower --frequency or --stack-size",
               samples_lost);
    return recording_status();
}
