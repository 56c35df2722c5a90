/* Sampling with no perf events: at each tick, every thread that runs is stopped for a moment.
 *
 * A thread that only waits for a CPU is shown as running too. So each is sampled once for every
 * interval of CPU time that it has used, and of two on one CPU each is sampled every other tick. */

#include "options.h"
#include "polled_mappings.h"
#include "records.h"
#include "refusals.h"
#include "sampler.h"
#include "text.h"

enum { HIGHEST_FREQUENCY = 99, MOST_OWED = 20 /* intervals */ };
enum { RUNNING_ID = 1, WAITING_ID = 2 };
enum { SLOWDOWN = 10 }; /* a tick is followed by a pause of this many times its cost, at least */
#define PATIENCE (100 * MILLISECOND)
#define SEARCH_TIME (50 * MILLISECOND) /* between looks for new processes */

typedef struct {
    int pid;
    u64 started, cpu_time;
    Polled mappings;
} Process;

typedef struct {
    int tid;
    u64 cpu_time, owed, name_hash;
} Thread;

static Process processes[2048];
static size_t process_count;
static Thread threads[4096]; /* by the low bits of the tid */
static Attributes attributes;
static u64 interval, last_tick, next_tick, next_search, dropped;

static Process *process_with(int pid) {
    for (size_t n = 0; n < process_count; n++)
        if (processes[n].pid == pid)
            return &processes[n];
    return NULL;
}

static void add_process(int pid, const Task *task) {
    if (process_count < COUNT(processes))
        processes[process_count++] = (Process){.pid = pid, .started = task->started};
}

/* As with events, children count if they begin during the recording. */
static void search_processes(void) {
    static u64 latest_pid, first_new;
    char text[96];
    const char *load = READ_TEXT(text, "/proc/loadavg");
    skip_words(&load, 4);
    u64 newest = take_number(&load, 10), own = SYSCALL(getpid, 0), latest_start = 0;
    Folder all;
    Task task;
    if (newest && newest == latest_pid)
        return;
    open_folder(&all, "/proc");
    for (int pid; (pid = next_number(&all));) {
        bool is_old = latest_pid && newest > latest_pid && (u64)pid <= latest_pid;
        if (is_old || (u64)pid == own || process_with(pid) || !read_task(pid, pid, &task))
            continue;
        bool is_child = first_new && task.started >= first_new && process_with(task.parent);
        if (task.memory_size && (options.all || is_child))
            add_process(pid, &task);
        latest_start = MAX(latest_start, task.started);
    }
    latest_pid = newest, first_new = first_new ? first_new : MAX(latest_start, 1);
}

/* The records that a sample needs come after it, with an earlier time: the thread is not kept
 * waiting for them. */
static void take_sample(Process *process, Thread *thread, const Task *task, u64 period) {
    bool is_running = task->state == 'R';
    Registers registers;
    if (link_is_congested()) {
        dropped++;
        return;
    }
    records_reserve(LARGEST_RECORD); /* any wait for the link comes before the stop */
    if (is_running ? stop_thread(thread->tid, PATIENCE, &registers) < 0
                   : !blocked_registers(thread->tid, &registers))
        return;
    SampleHead *sample = copy_sample(&attributes, thread->tid, &registers);
    if (is_running)
        release_thread();
    sample->event_id = is_running ? RUNNING_ID : WAITING_ID;
    sample->pid = process->pid, sample->period = period;
    u64 before = sample->time - 1, name_hash = hash_of(0, task->name, sizeof task->name);
    records_commit(sample->head.size);
    poll_for_sample(&process->mappings, process->pid, thread->tid, task, before);
    if (name_hash != thread->name_hash)
        put_name(process->pid, thread->tid, task->name, before, false);
    thread->name_hash = name_hash;
}

static void visit_thread(Process *process, int tid, const Task *task, u64 elapsed) {
    Thread *thread = &threads[tid % COUNT(threads)];
    if (thread->tid != tid || task->cpu_time < thread->cpu_time)
        *thread = (Thread){.tid = tid, .cpu_time = task->cpu_time, .owed = elapsed};
    thread->owed = MIN(thread->owed + task->cpu_time - thread->cpu_time, MOST_OWED * elapsed);
    thread->cpu_time = task->cpu_time;
    if (task->state == 'R' && thread->owed >= elapsed) {
        thread->owed -= elapsed;
        take_sample(process, thread, task, elapsed);
    } else if (options.off_cpu && (task->state == 'S' || task->state == 'D')) {
        take_sample(process, thread, task, elapsed);
    }
}

/* False if it has gone. */
static bool visit_process(Process *process, u64 elapsed) {
    Folder tids;
    Task task;
    if (!read_task(process->pid, 0, &task) || task.started != process->started)
        return false;
    bool is_idle = task.cpu_time == process->cpu_time && !options.off_cpu;
    process->cpu_time = task.cpu_time;
    if (task.threads == 1) {
        visit_thread(process, process->pid, &task, elapsed);
    } else if (!is_idle) {
        open_threads(&tids, process->pid);
        for (int tid; (tid = next_number(&tids));)
            if (read_task(process->pid, tid, &task))
                visit_thread(process, tid, &task, elapsed);
    }
    return true;
}

static void advance(const Watched *watched) {
    static u64 next_round;
    u64 time = now(), cost = clock_time(CLOCK_PROCESS_CPUTIME_ID);
    (void)watched;
    if (time < next_tick)
        return;
    if (time >= next_search)
        search_processes(), next_search = time + SEARCH_TIME;
    u64 elapsed = MIN(time - last_tick, MAX(SECOND, 2 * interval));
    for (size_t n = process_count; n--;)
        if (!visit_process(&processes[n], elapsed))
            processes[n] = processes[--process_count];
    for (Process *process = processes; process < processes + process_count; process++)
        poll_after_tick(&process->mappings, process->pid, time, time >= next_round);
    if (time >= next_round) {
        if (dropped)
            put_lost(dropped), samples_lost += dropped, dropped = 0;
        put_round(), put_round();
        records_flush();
        next_round = time + SECOND / 4;
    }
    cost = clock_time(CLOCK_PROCESS_CPUTIME_ID) - cost;
    last_tick = time;
    next_tick = MAX(next_tick + interval, time + MAX(MIN(SLOWDOWN * cost, SECOND), interval / 2));
}

static void describe(void) {
    put_event(&attributes, options.counters->name, &(u64){RUNNING_ID}, 1);
    if (options.off_cpu) /* with no records of switches, each sample is a wait of its period */
        put_event(&attributes, "off-cpu", &(u64){WAITING_ID}, 1);
}

static void start_sampling(void) {
    search_processes();
    last_tick = now(), next_tick = last_tick + interval;
}

static int watch(Watched *watched, u64 *deadline) {
    (void)watched;
    *deadline = next_tick;
    return 0;
}

static void finish(void) { put_lost(dropped), samples_lost += dropped; }

/* Whether we may trace it. Its first thread may have ended. */
static int try_tracing(int pid) {
    Folder tids;
    Registers registers;
    int error = -ESRCH;
    open_threads(&tids, pid);
    for (int tid; (tid = next_number(&tids));)
        if (error && error != -ETIMEDOUT && !(error = stop_thread(tid, PATIENCE, &registers)))
            release_thread();
    return error == -ETIMEDOUT ? 0 : error;
}

static void add_listed_process(int pid, const char *cause) {
    Task task;
    int error = read_task(pid, 0, &task) ? try_tracing(pid) : -ESRCH;
    if (error == -ESRCH)
        fail_for_lack_of(pid);
    if (error && options.pid_count > 1)
        fail("%s, and ptrace cannot stand in for process %d, as %s", cause, pid,
             why_not_traced(pid));
    if (error)
        fail("%s, and ptrace cannot stand in, as %s", cause, why_not_traced(pid));
    add_process(pid, &task);
}

const Sampler *open_ptrace_sampler(const char *cause, const char *advice) {
    static const u64 masks[] = PERF_MASKS;
    static Sampler sampler = {{0}, describe, start_sampling, watch, advance, finish};
    u32 frequency = MIN(options.frequency, HIGHEST_FREQUENCY);
    if (options.all && SYSCALL(geteuid, 0))
        fail("%s, and ptrace needs root for --all; log in as root", cause);
    EACH_PID(pid) add_listed_process(*pid, cause);
    notice("%s, so it is sampled by ptrace, %d times a second at most and with no kernel frames; "
           "for more, %s", cause, frequency, advice);
    interval = divide(SECOND, frequency);
    attributes = new_attributes(SOFTWARE_EVENT, options.counters->config, frequency,
                                FLAG_FREQUENCY | FLAG_EXCLUDE_CALLCHAIN_KERNEL);
    attributes.registers = masks[0], attributes.stack_size = options.stack_size;
    sampler.abilities.cpus = for_each_cpu(NULL);
    return &sampler;
}
