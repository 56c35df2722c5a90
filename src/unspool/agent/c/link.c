#include "link.h"

#include "command.h"
#include "lz4.h"
#include "text.h"

enum { FEW_BYTES = 64 << 10, MOST_OF_SAMPLES = 1 << 20, MOST_OF_SWITCHES = 5 << 18 };
#define LONGEST_WAIT (2 * SECOND) /* of a sample in the queue */

bool is_linked;
const char *unfinished_file;

static u8 queue[2 << 20];
static size_t first, end; /* of what is waiting in it */
static u64 written, last_write;
/* The link's speed is measured over the latest second or two in which it had a backlog. */
static u64 busy_since, written_before;
static bool is_congested;

void link_open(void) {
    if (write_all(STDOUT, GREETING, sizeof GREETING - 1))
        link_lost();
    set_nonblocking(STDOUT);
    is_linked = true, last_write = now();
}

_Noreturn void link_lost(void) {
    command_abandon();
    exit_with(1);
}

static void judge_speed(u64 time) {
    u64 busy = time - busy_since, sent = written - written_before;
    size_t backlog = link_backlog();
    bool is_slow = busy > LONGEST_WAIT / 4 && backlog * busy > sent * LONGEST_WAIT;
    is_congested = backlog > MOST_OF_SAMPLES || (backlog > FEW_BYTES && is_slow);
    if (busy > LONGEST_WAIT)
        busy_since += busy / 2, written_before += sent / 2;
}

static void write_queue(void) {
    u64 time = now();
    while (first < end) {
        long count = SYSCALL(write, STDOUT, queue + first, end - first);
        if (count == -EAGAIN && time - last_write < SILENCE_SECONDS * SECOND)
            break;
        if (count < 0)
            link_lost();
        first += count, written += count, last_write = time;
    }
    if (first == end)
        first = end = 0;
    judge_speed(time);
}

static void wait_for_backlog(size_t most) {
    for (write_queue(); link_backlog() > most; write_queue())
        wait_for(&(Watched){STDOUT, POLLOUT, 0}, 1, SECOND);
}

void link_send(int kind, const void *data, size_t size) {
    MessageHead head = {kind, size, 0};
    size_t room = sizeof head + LZ4_BOUND(size);
    if (first == end)
        busy_since = last_write = now(), written_before = written;
    if (link_backlog() + room > sizeof queue)
        wait_for_backlog(sizeof queue - room);
    if (end + room > sizeof queue || first > link_backlog()) { /* so few pages are touched */
        memmove(queue, queue + first, end - first);
        end -= first, first = 0;
    }
    /* While the link keeps up, the board's CPU is the dearer. */
    head.compressed_size = kind == MESSAGE_RECORDS && link_backlog() < FEW_BYTES
                               ? lz4_compress_words(data, size, queue + end + sizeof head)
                               : lz4_compress(data, size, queue + end + sizeof head);
    memcpy(queue + end, &head, sizeof head);
    end += sizeof head + head.compressed_size;
    write_queue();
}

void link_write(void) {
    if (first < end)
        write_queue();
    else if (now() - last_write > SECOND)
        link_send(MESSAGE_ALIVE, "", 0);
}

size_t link_backlog(void) { return end - first; }

u64 link_written(void) { return written; }

bool link_is_congested(void) { return is_congested; }

bool link_has_room(void) { return link_backlog() < MOST_OF_SWITCHES; }

static void tell(int kind, const char *pattern, va_list values) {
    char text[1024], line[sizeof text + 32];
    format_list(text, sizeof text, pattern, values);
    if (is_linked) {
        link_send(kind, text, length_of(text));
        return;
    }
    for (char *letter = text; *letter; letter++)
        if ((u8)*letter < ' ')
            *letter = '?';
    FORMAT(line, "unspool-agent: %s\n", text);
    write_all(STDERR, line, length_of(line));
}

_Noreturn void fail(const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    tell(MESSAGE_REFUSAL, pattern, values);
    va_end(values);
    if (unfinished_file)
        SYSCALL(unlinkat, AT_FDCWD, unfinished_file, 0);
    command_abandon();
    wait_for_backlog(0);
    exit_with(1);
}

void notice(const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    tell(MESSAGE_NOTICE, pattern, values);
    va_end(values);
}
