#include <unistd.h>

#include "counted.h"

#ifdef MODULE /* for dlopen */
FUNCTION int in_module(int from)
{
    ENTER(in_module);
    return library_tail(me) + 1;
}
#else
unsigned (*counts)[COUNT];
volatile int sink;

FUNCTION int library_leaf(int from)
{
    ENTER(library_leaf);
    return sink;
}

FUNCTION int library_tail(int from)
{
    ENTER(library_tail);
    return library_leaf(me);
}

FUNCTION int in_library(int from, int (*callback)(int, int))
{
    ENTER(in_library);
#ifdef __linux__
    CALLS(getppid);
    sink = getppid();
#endif
    return callback(me, 1) + library_leaf(me);
}
#endif
