#include "counted.h"

extern "C" {
FUNCTION void cleanup(int from) { ENTER(cleanup); }

FUNCTION void after_catch(int from) { ENTER(after_catch); }

struct Guard {
    int owner;
    __attribute__((always_inline)) ~Guard() { cleanup(owner); }
};

FUNCTION int thrower(int from)
{
    ENTER(thrower);
    Guard guard{me};
    if (sink != -1)
        throw 7;
    return 0;
}

FUNCTION int relay(int from, int depth)
{
    ENTER(relay);
    Guard guard{me};
    return depth ? catcher(me, depth - 1) : thrower(me);
}

/* Of its frames on the stack, the outermost catches. */
FUNCTION int catcher(int from, int depth)
{
    ENTER(catcher);
    if (from == relay_)
        return relay(me, depth) + 1;
    try {
        return relay(me, depth);
    } catch (int) {
        after_catch(me);
        return 0;
    }
}
}
