#include "pins.h"

#include "link.h"
#include "text.h"

enum { SPARE_DESCRIPTORS = 32 };
static const char DELETED[] = " (deleted)";

typedef struct {
    u64 key; /* a hash of what the mapping's record says of its file */
    u64 name_hash;
    Stamp stamp;
    BuildId build_id;
    int fd, version;
} Pin;

static Pin pins[4096];
static size_t pin_count;
static int last_descriptor;

void raise_file_limit(void) {
    struct {
        u64 soft, hard;
    } limit = {1024, 1024};
    SYSCALL(prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
    limit.soft = limit.hard;
    SYSCALL(prlimit64, 0, RLIMIT_NOFILE, &limit, NULL);
    last_descriptor = MIN(limit.hard, 1 << 20) - SPARE_DESCRIPTORS;
}

static bool has_build_id(const MappingRecord *record) {
    return record->head.misc & MISC_MMAP_BUILD_ID && record->build_id.size;
}

/* To open a device can start it. */
static bool is_file(const char *name) {
    bool is_device = after(name, "/dev/") && !after(name, "/dev/shm/");
    return *name == '/' && !is_device && !after(name, "//anon") && !after(name, "/anon_hugepage") &&
           !after(name, "/SYSV");
}

/* Fills in the pin if the file at `path` is the one that was mapped. `is_sure`: it must be. */
static bool try_path(const char *path, bool is_sure, const MappingRecord *record, Pin *pin) {
    FileStatus status;
    int fd = open_file(path, O_RDONLY | O_NONBLOCK);
    if (fd >= 0 && !file_status(fd, &status) && status.is_regular) {
        pin->build_id = build_id_of_file(fd, 0), pin->stamp = status.stamp, pin->fd = fd;
        /* overlayfs shows other bits above the lower 32. */
        if (has_build_id(record) ? !memcmp(&pin->build_id, &record->build_id, sizeof(BuildId))
                                 : is_sure || (u32)status.inode == (u32)record->inode)
            return true;
    }
    close_file(fd);
    return false;
}

static bool find_file(const MappingRecord *record, const char *name, bool is_deleted, Pin *pin) {
    char path[PATH_MAX + 32];
    int tid = record->tid;
    u64 end = record->start + record->size;
    /* Only root may follow the first, and by now it may lead to whatever has been mapped since. */
    FORMAT(path, "/proc/%d/map_files/%llx-%llx", tid, record->start, end);
    return try_path(path, false, record, pin) ||
           try_path(FORMAT(path, "/proc/%d/root%s", tid, name), !is_deleted, record, pin) ||
           try_path(FORMAT(path, "/proc/%d/exe", tid), false, record, pin) ||
           try_path(name, false, record, pin);
}

/* Only its stamp tells that a file has been written over, as by `cp`. */
static bool is_current(const Pin *pin) {
    FileStatus status;
    return file_status(pin->fd, &status) || !memcmp(&status.stamp, &pin->stamp, sizeof(Stamp));
}

static Pin *known_pin(u64 key) {
    for (size_t n = pin_count; n--;)
        if (pins[n].key == key)
            return &pins[n];
    return NULL;
}

static void add_version(const Pin *pin, char *name, size_t name_size) {
    size_t length = length_of(name);
    if (pin->version > 1)
        format(name + length, name_size - length, " (version %d)", pin->version);
}

static void announce(const Pin *pin, const char *name) {
    static PinnedMessage message;
    message.stamp = pin->stamp, message.build_id = pin->build_id, message.fd = pin->fd;
    add_version(pin, FORMAT(message.name, "%s", name), sizeof message.name);
    link_send(MESSAGE_PINNED, &message, offsetof(PinnedMessage, name) + length_of(message.name));
}

static Pin *pin_file(const MappingRecord *record, const char *name, bool is_deleted) {
    u64 name_hash = hash_of(0, name, length_of(name));
    u64 key = has_build_id(record) ? hash_of(0, &record->build_id, sizeof(BuildId))
                                   : hash_of(name_hash, &record->inode, sizeof record->inode);
    Pin *pin = known_pin(key);
    if (pin && (has_build_id(record) || is_current(pin)))
        return pin;
    if (pin_count == COUNT(pins) || !find_file(record, name, is_deleted, pin = &pins[pin_count]))
        return NULL;
    pin->key = key, pin->name_hash = name_hash, pin->version = !pin->build_id.size;
    for (const Pin *other = pins; pin->version && other < pin; other++)
        if (other->name_hash == name_hash && other->version)
            pin->version = other->version + !!memcmp(&other->stamp, &pin->stamp, sizeof(Stamp));
    if (pin->fd > last_descriptor)
        close_file(pin->fd), pin->fd = -1;
    else if (is_linked)
        announce(pin, name);
    pin_count++;
    return pin;
}

/* A process that has ended, or is closed to us, had the same one as we do if it was like us. */
static int open_vdso(const MappingRecord *record, u64 *start) {
    char path[32];
    u8 magic[4];
    int fd = open_file(FORMAT(path, "/proc/%d/mem", record->tid), O_RDONLY);
    if (read_at(fd, *start = record->start, magic, 4) == 4 && !memcmp(magic, "\177ELF", 4))
        return fd;
    close_file(fd);
    *start = auxiliary_value(AT_SYSINFO_EHDR);
    bool is_like_us = *start && (*start >> 32 > 0) == (record->start >> 32 > 0);
    return is_like_us ? open_file("/proc/self/mem", O_RDONLY) : -ENOENT;
}

/* The image goes in a record that perf passes over: docs/record.md has its form. */
static Pin *pin_vdso(const MappingRecord *record) {
    static struct {
        u64 address;
        u16 old_size, size;
        u8 bytes[LARGEST_RECORD - 64];
    } text;
    /* Each kind of process has one. */
    u64 key = 2 * record->size + (record->start >> 32 > 0), start;
    Pin *pin = known_pin(key);
    ElfHeader header;
    if (pin || pin_count == COUNT(pins))
        return pin;
    int fd = open_vdso(record, &start);
    long size = read_at(fd, start, text.bytes, MIN(record->size, sizeof text.bytes));
    if (size >= LARGEST_ELF_HEADER && parse_elf_header(text.bytes, &header)) {
        pin = &pins[pin_count++];
        *pin = (Pin){.key = key, .build_id = build_id_of_file(fd, start), .fd = -1};
        text.address = record->start;
        text.size = header.sections_end ? MIN((u64)size, header.sections_end) : (u64)size;
        put_record(RECORD_TEXT_POKE, MISC_USER_MODE, &text, text.bytes - (u8 *)&text, text.bytes,
                   text.size, &(Trailer){.pid = record->pid, .tid = record->tid});
    }
    close_file(fd);
    return pin;
}

void identify(MappingRecord *record, char *name, size_t name_size) {
    bool is_deleted = ends_with(name, DELETED);
    const Pin *pin = NULL;
    if (is_deleted)
        name[length_of(name) - length_of(DELETED)] = 0;
    if (equals(name, "[vdso]"))
        pin = pin_vdso(record);
    else if (is_file(name))
        pin = pin_file(record, name, is_deleted);
    if (pin && pin->build_id.size)
        record->head.misc |= MISC_MMAP_BUILD_ID, record->build_id = pin->build_id;
    else if (pin)
        add_version(pin, name, name_size);
}
