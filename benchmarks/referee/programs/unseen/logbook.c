/* Reads a ship's log: sscanf, patterns, calendars and trigonometry, mostly in libc and libm. */
#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>

#include <regex.h>

#include "common.h"

struct fix {
    char station[12];
    time_t when;
    double latitude, longitude;
};

static int parse(const char *line, struct fix *fix)
{
    long seconds;
    int tenths;
    if (sscanf(line, "%11[a-z0-9.] %lx %lf %d", fix->station, &seconds, &fix->latitude, &tenths) < 4)
        return -1;
    fix->when = seconds;
    fix->longitude = tenths / 10.0;
    return fnmatch("[a-m]*.?", fix->station, 0);
}

/* In single precision: on 32-bit PowerPC, sin() holds an instruction that qemu 7.2 refuses. */
APART double distance(const struct fix *a, const struct fix *b)
{
    const double radians = M_PI / 180;
    double north = sinf((b->latitude - a->latitude) * radians / 2);
    double east = (b->longitude - a->longitude) * radians / 2;
    double h = north * north + cosf(a->latitude * radians) * east * east;
    return 2 * 6371 * atan2f(sqrt(h), 1 - h / 2);
}

APART double confidence(double kilometres, int age)
{
    if (kilometres < 1)
        return 1;
    return exp(-age / log(kilometres)) + fmod(floor(kilometres), 64);
}

APART size_t heading(char *out, size_t size, const struct fix *fix)
{
    struct tm parts;
    if (!gmtime_r(&fix->when, &parts))
        return 0;
    size_t length = strftime(out, size, "%a %d %b %H:%M", &parts);
    for (char *c = out; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    return length;
}

APART int mentions(const char *pattern, const char *text)
{
    regex_t compiled;
    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB))
        exit(2);
    int found = regexec(&compiled, text, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

int main(void)
{
    static const char *const lines[] = {"brest.1 5f5e1000 48.5 -45", "?", "cork.2 5f5f0000 52 -83"};
    struct fix fixes[3];
    char title[32];
    int count = 0;
    for (int i = 0; i < opaque(3); i++)
        count += parse(lines[i], &fixes[count]) == 0;
    if (count != 2 || !heading(title, sizeof title, &fixes[1]) || !mentions("^M|U", title))
        exit(1);
    sink = (int)confidence(distance(&fixes[0], &fixes[1]), opaque(3));
    return 0;
}
