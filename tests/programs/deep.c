/* One deep chain, under two callers whose frames are of one size. */
#include "common.h"

#define LEVEL(name, call)  \
    APART void name(void)  \
    {                      \
        char room[200];    \
        ESCAPE(room);      \
        call;              \
        ESCAPE(room);      \
    }

LEVEL(level_6, sink++)
LEVEL(level_5, level_6())
LEVEL(level_4, level_5())
LEVEL(level_3, level_4())
LEVEL(level_2, level_3())
LEVEL(level_1, level_2())
LEVEL(left, level_1())
LEVEL(right, level_1())

int main(void)
{
    left();
    right();
    sink++;
    return 0;
}
