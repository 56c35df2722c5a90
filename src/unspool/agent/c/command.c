#include "command.h"

#include "link.h"
#include "records.h"
#include "signals.h"
#include "text.h"

enum { F_SETPIPE_SZ = 1031, PIPE_SIZE = 64 << 10 };

typedef struct {
    int reading, writing;
} Pipe;

typedef struct {
    int own_fd, message;
    Pipe pipe;
} Output;

static const char *name;
static int pid, status, guard_pid;
static bool is_running, has_started;
static size_t under_way; /* bytes of output */
static Pipe go, failure, lifeline;
static Output outputs[2] = {{STDOUT, MESSAGE_OUTPUT, {-1, -1}}, {STDERR, MESSAGE_ERRORS, {-1, -1}}};

static Pipe new_pipe(void) {
    Pipe pipe;
    if (SYSCALL(pipe2, &pipe, O_CLOEXEC))
        fail("there are too many open files; raise the limit with `ulimit -n`");
    return pipe;
}

static int new_process(void) {
    int child = fork_process();
    if (child < 0)
        fail("no process can be made (%s); free some memory", error_text(child));
    return child;
}

static const char *search_path(void) {
    for (char **entry = environment; *entry; entry++)
        if (after(*entry, "PATH="))
            return after(*entry, "PATH=");
    return "/usr/bin:/bin:/usr/sbin:/sbin";
}

/* As execvp. Gives why it failed. */
static int execute(char **words) {
    for (const char *letter = name; *letter; letter++)
        if (*letter == '/')
            return SYSCALL(execve, name, words, environment);
    int error = -ENOENT;
    for (const char *next = search_path(); *next; next += *next == ':') {
        char folder[PATH_MAX] = ".", path[PATH_MAX];
        for (size_t length = 0; *next && *next != ':'; next++)
            if (length < sizeof folder - 1)
                folder[length++] = *next;
        int result = SYSCALL(execve, FORMAT(path, "%s/%s", folder, name), words, environment);
        error = result == -ENOENT || result == -ENOTDIR ? error : result;
    }
    return error;
}

static _Noreturn void become(char **words) {
    char byte;
    close_file(go.writing);
    if (is_linked) {
        SYSCALL(setpgid, 0, 0);
        SYSCALL(prctl, PR_SET_PDEATHSIG, SIGTERM); /* should the guard be killed too */
        SYSCALL(dup3, open_file("/dev/null", O_RDONLY), STDIN, 0);
        for (Output *output = outputs; output < outputs + COUNT(outputs); output++)
            SYSCALL(dup3, output->pipe.writing, output->own_fd, 0);
    } else if (records_fd == STDOUT) {
        SYSCALL(dup3, STDERR, STDOUT, 0);
    }
    restore_signals();
    if (read_all(go.reading, &byte, 1) == 1) {
        int error = execute(words);
        write_all(failure.writing, &error, sizeof error);
    }
    exit_with(127);
}

/* Ends the command's process group when the agent closes its lifeline, as even SIGKILL makes it. */
static _Noreturn void guard(void) {
    char byte;
    SYSCALL(setsid, 0);
    SYSCALL(prctl, PR_SET_NAME, "unspool-guard"); /* to outlive a killall */
    for (int fd = 0; fd <= lifeline.writing; fd++)
        if (fd != lifeline.reading)
            close_file(fd);
    read_all(lifeline.reading, &byte, 1);
    SYSCALL(kill, -pid, SIGTERM);
    for (u64 deadline = now() + 2 * SECOND; !SYSCALL(kill, -pid, 0) && now() < deadline;)
        wait_for(NULL, 0, 10 * MILLISECOND);
    SYSCALL(kill, -pid, SIGKILL);
    exit_with(0);
}

int command_prepare(char **words) {
    name = words[0], go = new_pipe(), failure = new_pipe();
    for (Output *output = outputs; is_linked && output < outputs + COUNT(outputs); output++) {
        output->pipe = new_pipe();
        set_nonblocking(output->pipe.reading);
        SYSCALL(fcntl, output->pipe.reading, F_SETPIPE_SZ, PIPE_SIZE); /* one read empties it */
    }
    if (!(pid = new_process()))
        become(words);
    is_running = true;
    if (is_linked) {
        SYSCALL(setpgid, pid, pid);
        lifeline = new_pipe(); /* the last of our descriptors, so the guard can close them all */
        if (!(guard_pid = new_process()))
            guard();
        for (Output *output = outputs; output < outputs + COUNT(outputs); output++)
            close_file(output->pipe.writing);
    }
    close_file(go.reading), close_file(failure.writing);
    return pid;
}

void command_start(void) {
    int error;
    has_started = true;
    write_all(go.writing, "!", 1);
    if (read_all(failure.reading, &error, sizeof error) == sizeof error)
        fail("%s cannot be run (%s); check the command", name, error_text(error));
}

void command_take_end(int child, int child_status) {
    if (child == pid)
        is_running = false, status = child_status;
    if (child == guard_pid)
        guard_pid = 0;
}

bool command_is_running(void) { return is_running; }

int command_status(void) { return status; }

void command_signal(int number) {
    if (is_running)
        SYSCALL(kill, is_linked ? -pid : pid, number);
}

void command_watch(Watched *two) {
    for (size_t n = 0; n < COUNT(outputs); n++)
        two[n] = (Watched){under_way < OUTPUT_WINDOW ? outputs[n].pipe.reading : -1, POLLIN, 0};
}

static void close_output(Output *output) {
    close_file(output->pipe.reading);
    output->pipe.reading = -1;
}

void command_pass_output(void) {
    static u8 data[PIPE_SIZE];
    for (Output *output = outputs; output < outputs + COUNT(outputs); output++) {
        long count = SYSCALL(read, output->pipe.reading, data, sizeof data);
        if (count > 0)
            link_send(output->message, data, count), under_way += count;
        if (!count)
            close_output(output);
    }
}

void command_take_receipt(int fd, size_t count, bool has_failed) {
    under_way -= count;
    if (has_failed)
        close_output(&outputs[fd == STDERR]);
}

void command_abandon(void) {
    if (guard_pid)
        close_file(lifeline.writing);
    else
        command_signal(has_started ? SIGTERM : SIGKILL);
    /* To the guard, a zombie that we have not reaped is a process that lives on. */
    for (ChildEvent event; guard_pid && next_child_event(true, &event);)
        command_take_end(event.tid, event.status);
    is_running = false;
}
