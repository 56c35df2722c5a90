/* A piece of the heap is kept only if it has the shape that a runtime gives to its last words.
 * unspool.h has the same rules, but for Go's, and unspool's diagnosis package reads the pieces. */
#include "core_messages.h"

enum { MOST_KEPT = 8 << 10, LARGEST_BLOCK = 1 << 20 }; /* bytes */
enum { ILLEGAL_SIGNAL = 4, TRAP_SIGNAL, ABORT_SIGNAL };
enum { EM_386 = 3, EM_ARM = 40 };

static size_t word, kept;
static bool is_go; /* its variables begin with a record of its build */
static bool has_goroutine;

static int machine(void) { return *(u16 *)(full.header_bytes + 18); }

static const Load *load_at(u64 address) {
    const Load *load = load_from(address);
    return load && address >= load->segment.address ? load : NULL;
}

static bool is_writable(u64 address) {
    const Load *load = load_at(address);
    return load && load->segment.flags & PF_W;
}

/* All or none, since a part of a message would pass for the whole. Files have the constants. */
static void keep(u64 start, u64 size) {
    if (is_writable(start) && size <= MOST_KEPT - kept)
        keep_range(start, size), kept += size;
}

/* glibc's __abort_msg points at pages of their own, which hold their size and then the text. */
static void keep_if_abort_message(u64 variable, u64 pages) {
    enum { SHORTEST_TEXT = 8 };
    u32 size = 0;
    if (pages & (PAGE - 1) || !is_writable(pages) || !read_core_memory(pages, &size, sizeof size))
        return;
    size_t length = size && size <= LARGEST_BLOCK && size % PAGE == 0 ? size_of_text(pages + 4) : 0;
    if (length > SHORTEST_TEXT)
        keep(variable, word), keep(pages, sizeof size + length);
}

/* A static program has that variable before or after its own arrays, which may be of any size. */
static void search_variables(const Load *load) {
    enum { AT_EACH_END = 512 << 10 };
    static _Alignas(u64) u8 data[PAGE];
    u64 start = load->segment.address, size = load->segment.file_size;
    for (u64 page = 0; page < size; page += PAGE) {
        if (page == AT_EACH_END)
            page = MAX(page, size - AT_EACH_END);
        size_t count = read_core_memory(start + page, data, PAGE);
        for (size_t at = 0; at + 16 <= count; at += 16)
            is_go |= !page && !memcmp(data + at, "\xff Go buildinf:", 14);
        for (size_t at = 0; at + word <= count; at += word)
            keep_if_abort_message(start + page + at, word_at(data + at, word));
    }
}

/* We have no symbols, so each word is tried in the data and the bss that follow the code. */
static void keep_abort_message(u64 code) {
    const Load *load = load_at(code), *end = full.loads + full.load_count;
    if (!load || load->segment.flags & PF_W)
        return;
    while (!(load->segment.flags & PF_W))
        if (++load == end)
            return;
    search_variables(load);
    if (load + 1 < end && is_writable(end_of(load)))
        search_variables(load + 1);
}

/* A thrown C++ object follows the runtime's headers, which hold a mark. Gives the address of a new
 * mark near `pointer`, or 0. Outside ARM it is a number, so its bytes may be reversed. */
static u64 exception_near(u64 pointer) {
    enum { REACH = 128 };
    u8 data[2 * REACH];
    if (pointer & 3 || !is_writable(pointer))
        return 0;
    u64 start = MAX(pointer - REACH, load_at(pointer)->segment.address);
    size_t size = read_core_memory(start, data, sizeof data);
    for (const u8 *at = data; at + 8 <= data + size; at += 4)
        if ((!memcmp(at, "GNUCC++", 7) || !memcmp(at, "CLNGC++", 7) ||
             !memcmp(at + 1, "++CCUNG", 7) || !memcmp(at + 1, "++CGNLC", 7)) &&
            !is_planned(start + (at - data)))
            return start + (at - data);
    return 0;
}

/* Keeps the headers, the start of the object, and each string that this points at, as what() may
 * give any. From rethrow_exception there are only headers, and a word of them has the object. */
static void keep_exception(u64 mark) {
    bool is_arm = machine() == EM_ARM;
    size_t aligned = word == 4 ? LARGEST_ALIGNMENT_32 : 16;        /* of the headers */
    size_t before = is_arm ? 40 : aligned + (word == 4 ? 48 : 80); /* the mark, in the block */
    size_t headers = before + (is_arm ? 88 : aligned + 16), most = headers + 128;
    for (u8 bytes[8]; mark && read_core_memory(mark, bytes, sizeof bytes) == sizeof bytes;) {
        u64 start = mark - before, other = 0;
        /* Before a block, glibc's malloc has its size with that word, and three flags. */
        u64 size = (word_in_memory(start - word) & ~7ULL) - word;
        size = size >= headers && size < most ? size : most;
        keep(start, size);
        if (!is_planned(mark))
            return;
        if (bytes[0] == 1 || bytes[7] == 1)
            for (u64 at = start; at < mark && !other; at += word)
                other = exception_near(word_in_memory(at));
        else
            for (u64 at = start + headers; at < start + size; at += word)
                keep(word_in_memory(at), size_of_text(word_in_memory(at)));
        mark = other;
    }
}

/* Rust has a panic's text in a String on the stack, beside a pointer to its format, which is
 * there too. Of its three words the length is last, and the capacity is less than any address. */
static void keep_if_rust_panic(const u8 *data, u64 address) {
    u64 words[5];
    for (size_t n = 0; n < 5; n++)
        words[n] = word_at(data + n * word, word);
    u64 text = MAX(words[1], words[2]), capacity = MIN(words[1], words[2]);
    u64 length = MIN(words[3], LONGEST_TEXT);
    if ((words[0] - address < PAGE || words[4] - address < PAGE) && length &&
        words[3] <= capacity && capacity < LARGEST_BLOCK && size_of_text(text) >= length)
        keep(text, length);
}

/* Go's record of a panic lies on the stack. Its first three words have the value: a pointer to a
 * type among the constants, and one to a number or to a string's address and length. */
static void keep_if_go_panic(u64 record) {
    for (u64 at = record; at < record + 2 * word; at += word) {
        const Load *type = load_at(word_in_memory(at));
        u64 value = word_in_memory(at + word), length = word_in_memory(value + word);
        if (!type || type->segment.flags & (PF_W | PF_X) || !is_writable(value))
            continue;
        keep(value, 2 * word);
        if (length < LARGEST_BLOCK)
            keep(word_in_memory(value), MIN(length, LONGEST_TEXT));
    }
}

/* Go reports a fatal error on the thread's own stack, and the text is in the goroutine that it has
 * left. The way there is from any of the thread's `g`s to its `m`, which points back at each. */
static void keep_if_goroutine(u64 g) {
    enum { STACK_TOP = 1, ITS_M = 6, SAVED_SP }; /* words of a `g` */
    enum { G_WORDS = 16, M_WORDS = 48, MOST_OF_STACK = 4 << 10 };
    u64 m = is_writable(g) ? word_in_memory(g + ITS_M * word) : 0;
    if (!is_writable(m) || word_in_memory(word_in_memory(m) + ITS_M * word) != m || has_goroutine)
        return;
    has_goroutine = true;
    keep(m, M_WORDS * word);
    for (u64 at = m; at < m + M_WORDS * word; at += word) {
        g = word_in_memory(at);
        if (word_in_memory(g + ITS_M * word) != m)
            continue;
        u64 sp = word_in_memory(g + SAVED_SP * word), top = word_in_memory(g + STACK_TOP * word);
        keep(g, G_WORDS * word);
        if (sp && sp < top && !is_planned(sp))
            keep(sp, MIN(top - sp, MOST_OF_STACK));
    }
}

/* The functions that end a program for an exception or a panic are its innermost. */
static void search_frames(Range stack) {
    enum { SEARCHED = 16 << 10, SEARCHED_FOR_RUST = 4 << 10, SEARCHED_FOR_GO = RED_ZONE + 512 };
    static _Alignas(u64) u8 data[SEARCHED];
    size_t size = read_core_memory(stack.start, data, MIN(stack.end - stack.start, sizeof data));
    for (size_t at = 0; at + 5 * word <= size; at += word) {
        u64 pointer = word_at(data + at, word);
        keep_exception(exception_near(pointer));
        if (at < SEARCHED_FOR_RUST)
            keep_if_rust_panic(data + at, stack.start + at);
        if (!is_go || at < RED_ZONE || at >= SEARCHED_FOR_GO)
            continue;
        if (pointer - stack.start < size)
            keep_if_go_panic(pointer);
        else
            keep_if_goroutine(pointer);
    }
}

void keep_messages(const Thread *thread, Plan stacks) {
    if (thread->signal < ILLEGAL_SIGNAL || thread->signal > ABORT_SIGNAL || !full.reads_anywhere)
        return;
    word = full.header.word, kept = 0, is_go = has_goroutine = false;
    keep_abort_message(thread->pc);
    /* On i386 the C library calls the loader's system call, or the vDSO's, which pushes three. */
    for (size_t at = 0; machine() == EM_386 && at <= 3 * word; at += 3 * word)
        keep_abort_message(word_in_memory(thread->sp + at));
    for (int n = 0; n < thread->layout->count; n++) {
        keep_exception(exception_near(register_of(thread, n)));
        if (is_go)
            keep_if_goroutine(register_of(thread, n));
    }
    for (size_t n = 0; n < stacks.count; n++)
        search_frames(stacks.ranges[n]);
}
