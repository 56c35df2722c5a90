#include "serve.h"

#include "command.h"
#include "options.h"
#include "recording.h"
#include "records.h"
#include "signals.h"
#include "snapshot.h"
#include "text.h"

enum { OWN_PROGRAM = 8 }; /* the descriptor through which the shell has run us */
enum { CHUNK = 64 << 10, SHORT_QUEUE = 32 << 10 };

/* The file that is being sent. */
static struct {
    int fd;
    u64 left;
    u64 chunk_ends; /* when link_written reaches this, the last chunk has gone */
} sending = {.fd = -1};

static void send_done(int error, FileStatus file) {
    link_send(MESSAGE_DONE, &(DoneMessage){file.stamp, file.changed, -error}, sizeof(DoneMessage));
}

static void end_file(int error) {
    FileStatus status = {0};
    file_status(sending.fd, &status);
    close_file(sending.fd);
    sending.fd = -1;
    send_done(error, status);
}

static void begin_file(const ReadRequest *request) {
    FileStatus status;
    int flags = O_RDONLY | O_NONBLOCK | (request->follows_link ? 0 : O_NOFOLLOW);
    sending.fd = open_file(request->path, flags), sending.left = request->size;
    int error = sending.fd < 0 ? sending.fd : file_status(sending.fd, &status);
    if (!error && !status.is_regular)
        error = -EINVAL;
    if (error || (request->offset && (error = seek(sending.fd, request->offset))))
        end_file(error);
}

/* On a busy link one chunk waits at a time. So a file always gets on, but samples come first. */
static bool chunk_is_due(void) {
    return sending.fd >= 0 &&
           (link_backlog() < SHORT_QUEUE || link_written() >= sending.chunk_ends);
}

static void send_chunk(void) {
    static u64 data[CHUNK / sizeof(u64)];
    long count = read_all(sending.fd, data, MIN(sending.left, CHUNK));
    if (count <= 0) {
        end_file(count);
        return;
    }
    link_send(MESSAGE_PART, data, count);
    sending.left -= count, sending.chunk_ends = link_written() + link_backlog();
}

/* The words must outlive the request. */
static char **split_words(const char *text, size_t size) {
    char **words = allocate((size + 1) * sizeof(char *) + size), **next = words;
    if (!words)
        fail("there is no memory for the command; free some");
    char *copy = memcpy(words + size + 1, text, size);
    for (char *word = copy; word < copy + size; word += length_of(word) + 1)
        *next++ = word;
    return words;
}

static void obey(u32 kind, const void *body, size_t size) {
    if (kind == REQUEST_RECORD) {
        parse_options(split_words(body, size));
        ReadyMessage ready = recording_prepare();
        records_flush();
        link_send(MESSAGE_DONE, &ready, sizeof ready);
    } else if (kind == REQUEST_START) {
        recording_start();
    } else if (kind == REQUEST_STOP) {
        recording_stop(*(const u32 *)body);
    } else if (kind == REQUEST_READ) {
        begin_file(body);
    } else if (kind == REQUEST_THREADS) {
        send_threads(*(const u32 *)body);
        send_done(0, (FileStatus){0});
    } else if (kind == REQUEST_WRITTEN) {
        const WrittenRequest *written = body;
        command_take_receipt(written->fd, written->count, written->has_failed);
    }
}

static void read_requests(void) {
    static struct {
        RequestHead head;
        u64 body[LARGEST_REQUEST / sizeof(u64)];
    } request;
    static size_t filled;
    size_t wanted = sizeof request.head + (filled < sizeof request.head ? 0 : request.head.size);
    long count = wanted > sizeof request
                     ? 0
                     : SYSCALL(read, STDIN, (u8 *)&request + filled, wanted - filled);
    if (count <= 0 && count != -EAGAIN)
        link_lost();
    filled += MAX(count, 0);
    if (filled >= sizeof request.head && filled == sizeof request.head + request.head.size)
        filled = 0, obey(request.head.kind, request.body, request.head.size);
}

static void end_recording(void) {
    int status = recording_status();
    command_abandon();
    command_pass_output();
    link_send(MESSAGE_ENDED, &status, sizeof status);
}

_Noreturn void serve(void) {
    enum { REQUESTS, ROOM, OUTPUT, ERRORS, OWN_COUNT };
    static Watched watched[MOST_WATCHED];
    bool has_told_of_end = false;
    close_file(OWN_PROGRAM);
    SYSCALL(prctl, PR_SET_NAME, "unspool-agent");
    SYSCALL(setsid, 0); /* with a local shell for the link, out of the terminal's reach */
    link_open();
    catch_signals();
    for (u64 last_heard = now();;) {
        watched[REQUESTS] = (Watched){STDIN, POLLIN, 0};
        watched[ROOM] = (Watched){STDOUT, link_backlog() ? POLLOUT : 0, 0};
        command_watch(&watched[OUTPUT]);
        recording_wait(watched, OWN_COUNT, chunk_is_due() ? 0 : SECOND / 2);
        if (watched[REQUESTS].happened)
            read_requests(), last_heard = now();
        bool is_silent = now() - last_heard > SILENCE_SECONDS * SECOND;
        if (ending_signal || is_silent || watched[ROOM].happened & (POLLERR | POLLHUP))
            link_lost();
        if (watched[OUTPUT].happened || watched[ERRORS].happened)
            command_pass_output();
        if (recording_has_ended() && !has_told_of_end)
            end_recording(), has_told_of_end = true;
        link_write();
        if (chunk_is_due())
            send_chunk();
    }
}
