#include "snapshot.h"

#include "link.h"
#include "proc.h"
#include "text.h"
#include "tracer.h"

enum { MOST_COPIED = 256 << 10 }; /* frames further out than this are read as the thread runs */
#define PATIENCE SECOND
#define SLEEPERS_PATIENCE (100 * MILLISECOND) /* in uninterruptible sleep it may never stop */

static size_t copy_stack(ThreadMessage *message, u64 sp) {
    message->stack_start = sp - RED_ZONE;
    size_t size = read_memory(message->tid, message->stack_start, message->stack, MOST_COPIED);
    return size ? size
                : read_memory(message->tid, message->stack_start = sp, message->stack, MOST_COPIED);
}

static void send_thread(int pid, int tid, const Task *task) {
    static u64 space[(sizeof(ThreadMessage) + MOST_COPIED) / sizeof(u64)];
    ThreadMessage *message = (ThreadMessage *)space;
    Registers registers = {0};
    Task later;
    int error = stop_thread(tid, task->state == 'D' ? SLEEPERS_PATIENCE : PATIENCE, &registers);
    if (error == -ETIMEDOUT) {
        blocked_registers(tid, &registers);
        registers.saved[0] = registers.sp, registers.saved[1] = registers.pc;
    } else if (error) { /* the kernel also refuses to trace a thread that is ending */
        if (error != -ESRCH && read_task(pid, tid, &later) && later.memory_size)
            fail("%s", why_not_traced(pid));
        return;
    }
    message->tid = tid, message->registers_size = registers.size;
    size_t copied = copy_stack(message, registers.sp);
    if (!error)
        release_thread();
    memcpy(message->name, task->name, sizeof message->name);
    memcpy(message->registers, registers.saved, sizeof message->registers);
    link_send(MESSAGE_PART, message, sizeof *message + copied);
}

void send_threads(int pid) {
    Folder threads;
    Task task;
    open_threads(&threads, pid);
    for (int tid; (tid = next_number(&threads));)
        if (read_task(pid, tid, &task) && task.memory_size)
            send_thread(pid, tid, &task);
}
