/* Four stages in turn. The first argument is the work of `decode`, in percent of its usual work. */
#include <stdlib.h>
#include <time.h>

static unsigned long state = 1;

#define STAGE(name)                                                                 \
    __attribute__((noipa, aligned(64))) void name(long rounds) {                    \
        unsigned long x = state;                                                    \
        while (rounds--) x = (x ^ x >> 7) * 6364136223846793005;                    \
        state = x;                                                                  \
    }

STAGE(receive)
STAGE(decode)
STAGE(store)
STAGE(reply)

int main(int argc, char **argv) {
    long percent = atol(argv[1]), milliseconds = atol(argv[2]);
    unsigned seed = 1;
    while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000))
        for (int n = 0; n < 50; n++) {
            long size = 20 + rand_r(&seed) % 40; /* so that no rate of sampling keeps step */
            receive(200 * size);
            decode(3 * percent * size);
            store(300 * size);
            reply(200 * size);
        }
    return 0;
}
