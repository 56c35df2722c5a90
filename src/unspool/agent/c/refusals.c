#include "refusals.h"

#include "link.h"
#include "options.h"
#include "proc.h"
#include "text.h"

static char cause_text[192], advice_text[128];

static void explain(const char *cause, const char *advice) {
    FORMAT(cause_text, "%s", cause), FORMAT(advice_text, "%s", advice);
}

_Noreturn void fail_for_lack_of(int pid) {
    if (options.pid_count > 1)
        fail("there is no such process as %d; check the number with ps", pid);
    fail("there is no such process; check the number with ps");
}

static void explain_old_kernel(void) {
    explain("this kernel's perf events cannot copy registers and stacks",
            "use Linux " PERF_STACKS_SINCE " or later");
}

static void explain_denial(int error, int pid, bool asks_for_kernel) {
    int level = kernel_setting("perf_event_paranoid", -2);
    int needed = options.all ? 0 : options.off_cpu || asks_for_kernel ? 1 : 2;
    bool is_root = !SYSCALL(geteuid, 0);
    /* The kernel's own checks say EACCES, and a filter nearly always EPERM or ENOSYS. */
    if (error != -EACCES && level != -2 && keyed_number("/proc/self/status", "Seccomp:")) {
        explain("a seccomp filter, as a container has, blocks perf_event_open",
                "allow the call: for Docker, --cap-add PERFMON");
    } else if (error == -ENOSYS && level != -2) { /* it has the setting, and so the call */
        explain_old_kernel();
    } else if (error == -ENOSYS) {
        explain("this kernel has no perf events", "use one with CONFIG_PERF_EVENTS");
    } else if (level > needed) {
        FORMAT(cause_text, "kernel.perf_event_paranoid is %d, and this needs %d or less", level,
               needed);
        FORMAT(advice_text, "%s `sysctl kernel.perf_event_paranoid=%d`",
               is_root ? "give root the capability PERFMON, or" : "log in as root, or", needed);
    } else if (!is_root && !options.all) {
        explain("it is another user's, or is privileged", "log in as that user or as root");
        if (pid && options.pid_count > 1)
            FORMAT(cause_text, "process %d is another user's, or is privileged", pid);
    } else {
        explain("a security policy forbids perf_event_open", "see the log of SELinux or AppArmor");
    }
}

bool explain_refusal(Refusal refusal, const char **cause, const char **advice) {
    int error = refusal.error, most = kernel_setting("perf_event_max_sample_rate", 0);
    bool asks_for_kernel = false, is_hardware = false;
    bool can_trace = options.counter_count == 1 && is_clock(options.counters);
    for (const Counter *c = options.counters; c < options.counters + options.counter_count; c++) {
        asks_for_kernel |= c->in_kernel;
        is_hardware |= c->name == refusal.event && c->type != SOFTWARE_EVENT;
    }
    *cause = cause_text, *advice = advice_text;
    if (error == -EACCES || error == -EPERM || error == -ENOSYS) {
        explain_denial(error, refusal.pid, asks_for_kernel);
    } else if (error == -ESRCH) {
        fail_for_lack_of(refusal.pid);
    } else if (error == -EMFILE || error == -ENFILE) {
        explain("each thread needs open files for each CPU, and there are too many",
                "use --all, or for fewer than 8,000 raise the limit with `ulimit -n`");
        return false;
    } else if (most && options.frequency > (u32)most) {
        FORMAT(cause_text, "kernel.perf_event_max_sample_rate is %d", most);
        FORMAT(advice_text, "raise it with sysctl, or give a lower --frequency");
        return false;
    } else if (is_hardware) {
        FORMAT(cause_text, "this machine cannot sample %s", refusal.event);
        FORMAT(advice_text, "use --event cpu-clock, which needs no counter");
    } else {
        explain_old_kernel();
    }
    return can_trace && !asks_for_kernel;
}
