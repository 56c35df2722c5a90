#include <stdio.h>
#include <stdlib.h>

#include "_cgo_export.h"

long step3(long seed) {
    char text[64];
    long sum = 0;
    for (int n = 0; n < 300; n++) {
        snprintf(text, sizeof text, "%f", seed / (n + 1.0));
        sum += strtod(text, 0);
    }
    return sum + step4(seed);
}
