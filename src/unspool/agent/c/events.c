/* Sampling by perf_event_open. An event is opened for each thread and CPU. */

#include "mappings.h"
#include "options.h"
#include "refusals.h"
#include "rings.h"
#include "sampler.h"
#include "text.h"

enum { ENABLE = PLAIN_IOCTL | 0x2400, DISABLE = ENABLE + 1, SET_OUTPUT = ENABLE + 5 };
enum { CLOSE_ON_EXEC = 8, FORMAT_LOST = 16 };
enum { SMALLEST_RING = 128 << 10, LARGEST_RING = 16 << 20, EARLY_WAKE = 512 << 10 };
enum { SWITCHES_A_SECOND = 8000 };
enum { MOST_IDS = 8000 }; /* of one event: as many as its record in the header holds */
#define ROUND_TIME (250 * MILLISECOND)

/* What this kernel grants, as found by asking it. */
typedef struct {
    u64 registers;
    bool kernel;        /* samples in it */
    bool build_ids;     /* Linux 5.12 */
    bool counts_losses; /* Linux 6.0 */
} Abilities;

typedef struct {
    const char *name;
    Attributes attributes;
    size_t count;
    int fds[MOST_IDS];
} Event;

typedef struct {
    int number;
    Ring samples, tracking;
} Cpu;

/* The counters, then that of --off-cpu, and last the one that follows mappings and tasks. */
static Event events[MOST_COUNTERS + 2], *tracker;
static Abilities granted;
static Cpu cpus[MOST_CPUS];
static int cpu_count, register_count;
static u64 next_round, dropped;

#define EACH_EVENT(event) for (Event *event = events; event <= tracker; event++)
#define EACH_CPU(cpu) for (Cpu *cpu = cpus; cpu < cpus + cpu_count; cpu++)

static void add_event(Counter counter, u64 rate, u64 flags, u32 watermark) {
    flags |= FLAG_DISABLED | FLAG_WATERMARK | (options.command ? FLAG_ENABLE_ON_EXEC : 0);
    flags |= options.all ? 0 : FLAG_INHERIT;
    flags |= options.for_perf ? FLAG_EXCLUDE_CALLCHAIN_USER : 0;
    Event *event = tracker = tracker ? tracker + 1 : events;
    event->name = counter.name;
    event->attributes = new_attributes(counter.type, counter.config, rate, flags);
    event->attributes.read_format |= granted.counts_losses ? FORMAT_LOST : 0;
    event->attributes.watermark = watermark;
    event->attributes.registers = granted.registers;
    event->attributes.stack_size = options.stack_size;
}

static void plan_events(u32 watermark) {
    /* Newer kernels refuse an ordinary user the kernel's chain, even where it would be empty. */
    const u64 user_only = FLAG_EXCLUDE_KERNEL | FLAG_EXCLUDE_HV | FLAG_EXCLUDE_CALLCHAIN_KERNEL;
    tracker = NULL;
    for (size_t n = 0; n < options.counter_count; n++) {
        Counter counter = options.counters[n];
        u64 flags = FLAG_FREQUENCY;
        if (!counter.in_kernel && (counter.in_user || !granted.kernel))
            flags |= user_only;
        if (counter.in_kernel && !counter.in_user)
            flags |= FLAG_EXCLUDE_USER;
        if (counter.type == SOFTWARE_EVENT) /* many a processor's counters cannot leave it out */
            flags |= FLAG_EXCLUDE_IDLE;
        add_event(counter, options.frequency, flags, watermark);
    }
    if (options.off_cpu) {
        add_event(counter_named("context-switches"), 1, FLAG_CONTEXT_SWITCH, watermark);
        tracker->name = "off-cpu";
    }
    u64 tracking = FLAG_MMAP | FLAG_MMAP2 | FLAG_COMM | FLAG_COMM_EXEC | FLAG_TASK | user_only;
    tracking |= (granted.build_ids ? FLAG_BUILD_ID : 0) | (options.for_perf ? FLAG_MMAP_DATA : 0);
    add_event(counter_named("dummy"), 1, tracking, 1);
}

static int open_event(const Event *event, int tid, int cpu) {
    return SYSCALL(perf_event_open, &event->attributes, tid, cpu, -1, CLOSE_ON_EXEC);
}

/* On ourselves: whether the process may be sampled shows later. */
static Refusal try_events(void) {
    plan_events(1);
    EACH_EVENT(event) {
        int fd = open_event(event, options.all ? EVERY_PROCESS : 0, cpus[0].number);
        if (fd < 0)
            return (Refusal){.error = fd, .event = event->name};
        close_file(fd);
    }
    return (Refusal){0};
}

/* Asks for less until it is granted. An older kernel takes what it lacks for invalid. */
static Refusal negotiate(void) {
    static const u64 masks[] = PERF_MASKS;
    Refusal telling = {0};
    for (int kernel = 1; kernel >= 0; kernel--) {
        telling.error = -EINVAL;
        for (size_t n = 0; n < COUNT(masks); n++)
            for (int news = 2; news >= 0; news--) {
                granted = (Abilities){masks[n], kernel, news >= 1, news >= 2};
                Refusal refusal = try_events();
                if (!refusal.error)
                    return refusal;
                telling = telling.error == -EINVAL ? refusal : telling;
            }
    }
    return telling;
}

/* Half a second of one CPU's samples, if all the rings then take a small part of the memory. */
static u32 wanted_ring_size(void) {
    u64 rate = (u64)options.frequency * options.counter_count + SWITCHES_A_SECOND * options.off_cpu;
    u64 wanted = rate * (options.stack_size + 512) / 2;
    u64 most = divide(keyed_number("/proc/meminfo", "MemTotal:") << 10, 32 * cpu_count);
    u32 size = LARGEST_RING;
    while (size > SMALLEST_RING && (size > most || size > MAX(wanted, 1 << 20)))
        size /= 2;
    return size;
}

static int add_descriptor(Event *event, int tid, Cpu *cpu, u32 ring_size, bool *lacks_memory) {
    Ring *ring = event == tracker ? &cpu->tracking : &cpu->samples;
    int fd = event->count < MOST_IDS ? open_event(event, tid, cpu->number) : -EMFILE;
    if (fd < 0)
        return fd == -ESRCH ? 0 : fd;
    event->fds[event->count++] = fd;
    if (ring->control)
        return SYSCALL(ioctl, fd, SET_OUTPUT, ring->fd);
    int error = map_ring(ring, fd, event == tracker ? MIN(ring_size / 4, 256 << 10) : ring_size);
    *lacks_memory = error == -EPERM || error == -ENOMEM;
    return error;
}

static int add_thread(int tid, u32 ring_size, bool *lacks_memory) {
    EACH_CPU(cpu) EACH_EVENT(event) {
        int error = add_descriptor(event, tid, cpu, ring_size, lacks_memory);
        if (error)
            return error;
    }
    return 0;
}

static void close_events(void) {
    EACH_CPU(cpu) unmap_ring(&cpu->samples), unmap_ring(&cpu->tracking);
    EACH_EVENT(event)
    while (event->count)
        close_file(event->fds[--event->count]);
}

/* The threads are listed first: one that began meanwhile would inherit events and get its own. */
static Refusal open_with_rings(u32 ring_size, bool *lacks_memory) {
    static struct {
        int pid, tid;
    } listed[MOST_IDS];
    size_t count = 0, next = 0;
    Folder threads;
    plan_events(MIN(ring_size / 4, EARLY_WAKE));
    if (options.all)
        return (Refusal){.error = add_thread(EVERY_PROCESS, ring_size, lacks_memory)};
    EACH_PID(pid) {
        open_threads(&threads, *pid);
        for (int tid; (tid = next_number(&threads)); count++)
            if (count < COUNT(listed))
                listed[count].pid = *pid, listed[count].tid = tid;
    }
    if (count > COUNT(listed))
        return (Refusal){.error = -EMFILE};
    EACH_PID(pid) {
        size_t samplers = events->count, trackers = tracker->count;
        int error = 0;
        for (; !error && next < count && listed[next].pid == *pid; next++)
            error = add_thread(listed[next].tid, ring_size, lacks_memory);
        if (error || events->count == samplers || tracker->count == trackers)
            return (Refusal){.error = error ? error : -ESRCH, .pid = *pid};
    }
    return (Refusal){0};
}

typedef struct {
    u64 count, id, lost;
} Reading;

static Reading read_event(int fd) {
    Reading reading = {0};
    SYSCALL(read, fd, &reading, sizeof reading);
    return reading;
}

static void describe(void) {
    static u64 ids[MOST_IDS];
    EACH_EVENT(event) {
        for (size_t n = 0; n < event->count; n++)
            ids[n] = read_event(event->fds[n]).id;
        put_event(&event->attributes, event->name, ids, event->count);
    }
}

static void control(const Event *event, int request) {
    for (size_t n = 0; n < event->count; n++)
        SYSCALL(ioctl, event->fds[n], request, 0);
}

static void drain_tracking(void) { EACH_CPU(cpu) drain_ring(&cpu->tracking, register_count); }

static void drain(void) {
    drain_tracking();
    EACH_CPU(cpu) dropped += drain_ring(&cpu->samples, register_count);
}

/* A thread that is blocked already may never switch while we watch. */
static void sample_blocked_threads(int pid, const Event *waits, u64 time) {
    Folder threads;
    Registers registers;
    open_threads(&threads, pid);
    for (int tid; (tid = next_number(&threads));)
        if (blocked_registers(tid, &registers)) {
            SampleHead *sample = copy_sample(&waits->attributes, tid, &registers);
            sample->event_id = read_event(*waits->fds).id;
            sample->pid = pid, sample->time = time;
            records_commit(sample->head.size);
        }
}

/* It follows changes first, so that none falls between the look at /proc and the samples. */
static void start_sampling(void) {
    Folder processes;
    if (granted.kernel)
        describe_kernel();
    if (options.command)
        return;
    control(tracker, ENABLE);
    if (options.all) {
        open_folder(&processes, "/proc");
        for (int pid; (pid = next_number(&processes)); drain_tracking())
            describe_process(pid, options.for_perf);
    }
    EACH_PID(pid) describe_process(*pid, options.for_perf), drain_tracking();
    u64 began = now();
    EACH_EVENT(event) control(event, ENABLE);
    if (options.off_cpu)
        EACH_PID(pid) sample_blocked_threads(*pid, tracker - 1, began);
}

/* When the thread whose event owns a ring has ended, nothing wakes us for the others in it. */
static int watch(Watched *watched, u64 *deadline) {
    Watched *next = watched;
    *deadline = next_round;
    EACH_CPU(cpu) {
        *next++ = (Watched){cpu->samples.has_hung_up ? -1 : cpu->samples.fd, POLLIN, 0};
        *next++ = (Watched){cpu->tracking.has_hung_up ? -1 : cpu->tracking.fd, POLLIN, 0};
        if (cpu->samples.has_hung_up)
            *deadline = MIN(next_round, now() + 20 * MILLISECOND);
    }
    return next - watched;
}

static void advance(const Watched *watched) {
    EACH_CPU(cpu) {
        cpu->samples.has_hung_up |= watched++->happened & POLLHUP;
        cpu->tracking.has_hung_up |= watched++->happened & POLLHUP;
    }
    drain();
    if (now() < next_round)
        return;
    if (dropped)
        put_lost(dropped), samples_lost += dropped, dropped = 0;
    /* The second round finds next to nothing, but lets the reader take the first at once. */
    put_round(), drain(), put_round();
    records_flush();
    next_round = now() + ROUND_TIME;
}

/* A ring tells of its losses only with the next record that fits. The events have them all. */
static void finish(void) {
    u64 lost = 0;
    EACH_EVENT(event) control(event, DISABLE);
    drain();
    EACH_EVENT(event)
    for (size_t n = 0; n < event->count; n++)
        lost += read_event(event->fds[n]).lost;
    dropped += lost > lost_in_rings ? lost - lost_in_rings : 0;
    samples_lost += dropped + lost_in_rings;
    put_lost(dropped); /* even if there were none: its time is the end of every wait */
    close_events();
}

static void add_cpu(int number) {
    if (cpu_count < MOST_CPUS)
        cpus[cpu_count++].number = number;
}

int for_each_cpu(void (*visit)(int cpu)) {
    int count = 0;
    Lines lines;
    open_lines(&lines, "/proc/stat");
    for (const char *line; (line = next_line(&lines));)
        if ((line = after(line, "cpu")) && *line != ' ' && ++count && visit)
            visit(take_number(&line, 10));
    return count;
}

const Sampler *open_events(const char **cause, const char **advice) {
    static Sampler sampler = {{0}, describe, start_sampling, watch, advance, finish};
    if (!for_each_cpu(add_cpu))
        fail("there is no /proc; mount it");
    Refusal refusal = negotiate();
    for (u32 size = wanted_ring_size(); !refusal.error; size /= 2) {
        bool lacks_memory = false;
        if (!(refusal = open_with_rings(size, &lacks_memory)).error)
            break;
        close_events();
        if (lacks_memory && size == SMALLEST_RING)
            fail("the kernel's buffers exceed the locked-memory limit; log in as root, or raise "
                 "`ulimit -l` or kernel.perf_event_mlock_kb");
        refusal.error = lacks_memory ? 0 : refusal.error;
    }
    if (refusal.error) {
        if (!explain_refusal(refusal, cause, advice))
            fail("%s; %s", *cause, *advice);
        return NULL;
    }
    for (u64 mask = granted.registers; mask; mask >>= 1)
        register_count += mask & 1;
    sampler.abilities = (ReadyMessage){cpus[cpu_count - 1].number + 1, granted.kernel};
    return &sampler;
}
