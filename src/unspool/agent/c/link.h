/* The way to the workstation, on standard output. protocol.py lists what is said. */
#pragma once

#include "elf.h"

typedef struct {
    u32 kind, size;
} RequestHead;

typedef struct {
    u64 offset, size, follows_link;
    char path[];
} ReadRequest;

typedef struct {
    u32 fd, count, has_failed;
} WrittenRequest;

typedef struct {
    u32 kind, size, compressed_size;
} MessageHead;

typedef struct {
    u32 cpus, has_kernel_frames;
} ReadyMessage;

typedef struct {
    Stamp stamp;
    BuildId build_id;
    u32 fd;
    char name[PATH_MAX + 32];
} PinnedMessage;

typedef struct {
    u64 stack_start;
    u32 tid;
    u32 registers_size; /* 0 if it did not stop. Then `registers` has its sp and pc, of 64 bits */
    char name[16];
    u8 registers[512];
    u8 stack[];
} ThreadMessage;

typedef struct {
    Stamp stamp;
    u64 changed, error;
} DoneMessage;

extern bool is_linked;

/* Greets the workstation. Until then, messages for people go to standard error. */
void link_open(void);

/* It waits only if the queue is full, which samples never make it. */
void link_send(int kind, const void *data, size_t size);

/* Writes what can be written with no wait, and a sign of life if one is due. */
void link_write(void);

size_t link_backlog(void); /* bytes that are waiting */
u64 link_written(void);    /* bytes that have gone, from the start */

/* Whether a new sample would wait for too long, and so is better dropped. */
bool link_is_congested(void);

/* Whether there is room for records of switches, which go on for longer than samples do. */
bool link_has_room(void);

/* The workstation has gone. Whatever was started here is ended. */
_Noreturn void link_lost(void);

/* The path of an output that `fail` deletes, or NULL. */
extern const char *unfinished_file;

/* A cause and what to do about it, as the agent's last words. */
__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *pattern, ...);
__attribute__((format(printf, 1, 2))) void notice(const char *pattern, ...);
