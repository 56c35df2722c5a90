#include "rings.h"

#include "link.h"
#include "mappings.h"

enum { HEAD_AT = 1024, TAIL_AT = 1032 }; /* in perf_event_mmap_page */
enum { LOW_HALF = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? 0 : 4 };

u64 lost_in_rings;

int map_ring(Ring *ring, int fd, u32 size) {
    enum { READ_WRITE = 3, MAP_SHARED = 1 };
    size_t page = auxiliary_value(AT_PAGESZ);
    size = MAX(size, page);
    unsigned long address = SYSCALL(mmap, 0, page + size, READ_WRITE, MAP_SHARED, fd);
    if (address > -4096UL)
        return address;
    *ring = (Ring){.fd = fd, .control = (u8 *)address, .data = (u8 *)address + page, .size = size};
    return 0;
}

void unmap_ring(Ring *ring) {
    if (ring->control)
        SYSCALL(munmap, ring->control, ring->data + ring->size - ring->control);
    *ring = (Ring){0};
}

/* Positions only ever grow, and a record may go round the ring's end. No word of 8 bytes does. */
static const void *at_position(const Ring *ring, u32 position) {
    return ring->data + (position & (ring->size - 1));
}

static u64 word_in(const Ring *ring, u32 position) {
    return *(const u64 *)at_position(ring, position);
}

static void copy_out(const Ring *ring, u32 position, void *out, size_t size) {
    const u8 *from = at_position(ring, position);
    size_t first = MIN(size, (size_t)(ring->data + ring->size - from));
    memcpy(out, from, first);
    memcpy((u8 *)out + first, ring->data, size - first);
}

static void pass_sample(const Ring *ring, u32 position, size_t size, int register_count) {
    u64 chain_length = word_in(ring, position + offsetof(SampleHead, chain_length));
    size_t abi_at = sizeof(SampleHead) + 8 * chain_length;
    size_t size_at = abi_at + 8 + (word_in(ring, position + abi_at) ? 8 * register_count : 0);
    u64 room = word_in(ring, position + size_at), copied = word_in(ring, position + size - 8);
    u8 *record = records_reserve(size);
    if (room && size_at + 8 + room + 8 == size) {
        room = trimmed_size(copied, room), size = size_at + 8 + room + 8;
        copy_out(ring, position, record, size - 8);
        ((RecordHead *)record)->size = size;
        *(u64 *)(record + size_at) = room, *(u64 *)(record + size - 8) = copied;
    } else {
        copy_out(ring, position, record, size);
    }
    records_commit(size);
}

static void pass_mapping(const Ring *ring, u32 position, size_t size) {
    static u64 whole[(sizeof(MappingRecord) + PATH_MAX + sizeof(Trailer)) / 8 + 1];
    const MappingRecord *record = (const MappingRecord *)whole;
    if (size <= sizeof whole) {
        copy_out(ring, position, whole, size);
        put_mapping(record, record->name, (const Trailer *)((u8 *)whole + size) - 1);
    }
}

u64 drain_ring(Ring *ring, int register_count) {
    if (!ring->control)
        return 0;
    volatile u64 *tail = (volatile u64 *)(ring->control + TAIL_AT);
    u32 head = *(volatile u32 *)(ring->control + HEAD_AT + LOW_HALF), position = *tail;
    u32 unread = head - position;
    u64 dropped = 0;
    if (!unread)
        return 0;
    memory_barrier();
    for (RecordHead record; position != head; position += record.size) {
        record = *(const RecordHead *)at_position(ring, position);
        bool is_switch = record.kind == RECORD_SWITCH || record.kind == RECORD_SWITCH_CPU_WIDE;
        if (record.kind == RECORD_LOST)
            lost_in_rings += word_in(ring, position + sizeof record + sizeof(u64));
        if (record.kind == RECORD_SAMPLE && link_is_congested()) {
            dropped++;
        } else if (record.kind == RECORD_SAMPLE) {
            pass_sample(ring, position, record.size, register_count);
        } else if (record.kind == RECORD_MMAP2) {
            pass_mapping(ring, position, record.size);
        } else if (!is_switch || link_has_room()) {
            copy_out(ring, position, records_reserve(record.size), record.size);
            records_commit(record.size);
        }
    }
    memory_barrier();
    *tail += unread;
    return dropped;
}
