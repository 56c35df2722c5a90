#include "core_threads.h"

#include "text.h"

u64 register_of(const Thread *thread, int position) {
    return word_at(thread->registers + position * full.header.word, full.header.word);
}

bool parse_thread(const Note *note, Thread *thread) {
    const RegisterLayout *layout = register_layout(full.header.word);
    size_t word = full.header.word;
    size_t signal_at = 12, tid_at = 16 + 2 * word, registers_at = 32 + 10 * word; /* elf_prstatus */
    if (note->type != NT_PRSTATUS || !equals(note->owner, "CORE") || !layout ||
        note->body_size < registers_at + layout->count * word)
        return false;
    thread->layout = layout, thread->registers = note->body + registers_at;
    thread->signal = *(const u16 *)(note->body + signal_at);
    thread->tid = word_at(note->body + tid_at, 4);
    thread->sp = register_of(thread, layout->sp);
    thread->pc = register_of(thread, layout->pc);
    return true;
}
