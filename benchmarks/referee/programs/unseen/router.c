/* A packet router whose layers hand on by tail calls: some by one path, some by several. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "common.h"

struct packet {
    const uint8_t *at, *end;
    int hops;
    uint8_t reply[24];
};

typedef int (*handler)(struct packet *);

static int counters[8];

APART int count(int which) { return ++counters[which & 7]; }

APART int checksum(const uint8_t *at, const uint8_t *end)
{
    unsigned sum = 0;
    while (at < end)
        sum = (sum << 1 | sum >> 15) + *at++;
    return sum & 0xffff;
}

/* One path: send, frame, enqueue, transmit. */

APART int transmit(struct packet *p, int length)
{
    int sum = checksum(p->reply, p->reply + length);
    return count(sum) + length;
}

APART int enqueue(struct packet *p, int length)
{
    if (count(1) > 100)
        return -1;
    return transmit(p, length + 1);
}

APART int frame(struct packet *p, int length)
{
    p->reply[length] = 0x7e;
    return enqueue(p, length + 1);
}

APART int send_reply(struct packet *p) { return frame(p, (int)(p->end - p->at)); }

/* Two paths to drop, and a direct one. */

APART int drop(struct packet *p, int reason) { return -count(reason) - p->hops; }
APART int too_old(struct packet *p) { return drop(p, p->hops + 2); }

APART int too_short(struct packet *p)
{
    p->hops = checksum(p->at, p->end) & 3;
    return drop(p, 3);
}

APART int reject(struct packet *p)
{
    if (p->hops > 2)
        return too_old(p);
    if (p->end - p->at < 2)
        return too_short(p);
    return drop(p, 4);
}

/* Into the C library. */

APART void *copy_payload(struct packet *p) { return memcpy(p->reply, p->at, p->end - p->at); }
APART long number_in(const char *text) { return strtol(text, NULL, 16); }
APART long port_of(struct packet *p) { return number_in((const char *)p->at + 1); }
APART void release(void *buffer) { free(buffer); }

APART int echo(struct packet *p)
{
    copy_payload(p);
    return send_reply(p);
}

APART int connect_to(struct packet *p)
{
    long *session = malloc(sizeof *session * 4);
    if (!session)
        abort();
    int port = (int)(*session = port_of(p));
    release(session);
    return port < 1024 ? reject(p) : count(port);
}

/* A cycle: options and padding alternate until the payload. */

APART int padding(struct packet *p);
APART int dispatch(struct packet *p);

APART int options(struct packet *p)
{
    if (*p->at != 'o')
        return dispatch(p);
    p->at++, p->hops++;
    return padding(p);
}

APART int padding(struct packet *p)
{
    while (*p->at == '.')
        p->at++;
    return options(p);
}

APART int tunnel(struct packet *p)
{
    struct packet inner = {p->at, p->end, p->hops + 1, {0}};
    return options(&inner) + count(5);
}

/* Through a table, and through a switch. */

handler extensions[] = {echo, reject};

APART int extension(struct packet *p) { return extensions[*p->at++ & 1](p); }

APART int dispatch(struct packet *p)
{
    switch (*p->at++) {
    case 'a': return count(6);
    case 'b': return send_reply(p);
    case 'c': return connect_to(p);
    case 'd': return tunnel(p);
    case 'e': return echo(p);
    case 'f': return extension(p);
    case 'g': return checksum(p->at, p->end) + 1;
    default: return reject(p);
    }
}

APART int receive(const char *bytes)
{
    struct packet p = {(const uint8_t *)bytes, (const uint8_t *)bytes + strlen(bytes), 0, {0}};
    int sent = send_reply(&p);
    if (*bytes == '!')
        return reject(&p) + sent;
    return options(&p) + sent;
}

int main(void)
{
    static const char *const packets[] = {
        "!", "!xyz", "ehi", "o..o.o.z", "c:1f90", "c:16", "do.df0x", "f1", "a", "bq", "gxy"};
    for (int i = 0; i < opaque(11); i++)
        sink += receive(packets[i]);
    return 0;
}
