/* With -include, it makes any program leave unspool.h's core in `small`. */
#ifdef __linux__
#define UNSPOOL_WRAP_PTHREAD_CREATE 1
#endif
#include <unspool.h>

__attribute__((constructor)) static void report_crashes(void)
{
    unspool_install_crash_handler_at("small", -1);
}
