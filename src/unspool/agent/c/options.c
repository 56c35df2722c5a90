#include "options.h"

#include "link.h"
#include "text.h"

static const char USAGE[] =
    "usage: unspool-agent record -o FILE [OPTION]... (-- COMMAND... | --pid PID,... | --all)\n"
    "       unspool-agent core PID FOLDER [--max-size SIZE]\n"
    "\n"
    "record samples until the program ends, or Ctrl-C. Read FILE with `unspool report`.\n"
    "  -F, --frequency HZ      999 by default\n"
    "  -e, --event NAME        cpu-clock by default; repeat it, or use commas, for several\n"
    "  --stack-size BYTES      8192 by default\n"
    "  -d, --duration SECONDS\n"
    "  --off-cpu               also record where threads wait\n"
    "  --for-perf              add what perf needs to unwind it, and drop what Go needs\n"
    "\n"
    "core makes a small core of the kernel's, for `unspool stack` or gdb:\n"
    "  echo '|/path/to/unspool-agent core %P /var/crash' > /proc/sys/kernel/core_pattern\n"
    "  --max-size SIZE         for all its cores in FOLDER: 32M by default\n";

enum { MOST_PIDS = 1024 };
static int pids[MOST_PIDS]; /* apart from `options`, to take no room in the file */

Options options = {.pids = pids, .frequency = 999, .stack_size = 8192};

_Noreturn void usage(const char *cause, const char *word) {
    if (cause && is_linked)
        fail("%s%s; check the options", cause, word);
    if (cause)
        notice("%s%s; see `unspool-agent --help`", cause, word);
    else
        write_all(STDOUT, USAGE, sizeof USAGE - 1);
    exit_with(cause ? 2 : 0);
}

Counter counter_named(const char *name) {
    static const struct {
        const char *name;
        u32 type, config;
    } known[] = COUNTERS;
    Counter counter = {.name = name};
    const char *modes = NULL;
    for (size_t n = 0; !modes && n < COUNT(known); n++) {
        const char *rest = after(name, known[n].name);
        if (rest && (!*rest || *rest == ':'))
            counter.type = known[n].type, counter.config = known[n].config, modes = rest;
    }
    if (!modes && (modes = after(name, "r")))
        counter.type = RAW_EVENT, counter.config = take_number(&modes, 16);
    if (!modes || modes == name + 1 || (*modes && *modes++ != ':') || length_of(name) > 60)
        usage("there is no event ", name);
    for (; *modes; modes++) {
        if (*modes != 'u' && *modes != 'k')
            usage("there is no event ", name);
        *(*modes == 'u' ? &counter.in_user : &counter.in_kernel) = true;
    }
    return counter;
}

bool is_clock(const Counter *counter) {
    return after(counter->name, "cpu-clock") || after(counter->name, "task-clock");
}

/* Cuts the first item off a list with commas. *list is NULL after the last. */
static char *take_item(char **list) {
    char *item = *list, *end = item;
    while (*end && *end != ',')
        end++;
    *list = *end ? end + 1 : NULL;
    *end = 0;
    return item;
}

static void add_counters(char *list) {
    while (list) {
        char *name = take_item(&list);
        if (options.counter_count == MOST_COUNTERS)
            usage("there are too many events, at ", name);
        options.counters[options.counter_count++] = counter_named(name);
    }
}

static u64 number_in(const char *text, u64 least, u64 most) {
    u64 number;
    if (!parse_number(text, least, most, &number))
        usage("this is no number, or is out of range: ", text);
    return number;
}

void add_pid(int pid) {
    EACH_PID(listed) {
        if (*listed == pid)
            return;
    }
    if (options.pid_count == MOST_PIDS)
        fail("more than %d processes are listed; use --all", MOST_PIDS);
    options.pids[options.pid_count++] = pid;
}

static void add_pids(char *list) {
    while (list)
        add_pid(number_in(take_item(&list), 1, 0x7fffffff));
}

static u64 duration_in(const char *text) {
    const char *at = text;
    u64 seconds = take_number(&at, 10), duration = seconds * SECOND, unit = SECOND;
    for (at += *at == '.'; *at >= '0' && *at <= '9'; at++)
        duration += (*at - '0') * (unit = divide(unit, 10));
    if (*at || !duration || seconds > 1000000000)
        usage("this is no number of seconds: ", text);
    return duration;
}

/* If **words is this option, gives its value, and leaves *words at the last word that it took. */
static char *value_of(char ***words, const char *short_name, const char *long_name) {
    char *word = **words, *joined = (char *)after(word, long_name);
    if (joined && *joined == '=')
        return joined + 1;
    if (!equals(word, long_name) && !(short_name && (joined = (char *)after(word, short_name))))
        return NULL;
    if (*joined)
        return joined; /* as in -F99 */
    if (!*++*words)
        usage("a value must follow ", word);
    return **words;
}

void parse_options(char **words) {
    int targets = 0;
    for (char *value; *words && !options.command; words++) {
        if ((value = value_of(&words, "-o", "--output")))
            options.output = value;
        else if ((value = value_of(&words, "-p", "--pid")))
            targets += !options.pid_count, add_pids(value);
        else if ((value = value_of(&words, "-F", "--frequency")))
            options.frequency = number_in(value, 1, 1000000000);
        else if ((value = value_of(&words, "-e", "--event")))
            add_counters(value);
        else if ((value = value_of(&words, NULL, "--stack-size")))
            options.stack_size = (number_in(value, 0, LARGEST_COPY) + 7) & ~7;
        else if ((value = value_of(&words, "-d", "--duration")))
            options.duration = duration_in(value);
        else if (equals(*words, "-a") || equals(*words, "--all"))
            options.all = true, targets++;
        else if (equals(*words, "--off-cpu"))
            options.off_cpu = true;
        else if (equals(*words, "--for-perf"))
            options.for_perf = true;
        else if (equals(*words, "-h") || equals(*words, "--help"))
            usage(NULL, NULL);
        else if (**words == '-' && !equals(*words, "--"))
            usage("there is no option ", *words);
        else
            options.command = words + (**words == '-'), targets += *options.command != NULL;
    }
    if (targets != 1 || (options.command && !*options.command))
        usage("give one of `-- COMMAND`, --pid and --all", "");
    if (!options.counter_count)
        options.counters[options.counter_count++] = counter_named("cpu-clock");
}
