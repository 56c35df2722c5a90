/* Functions of each shape that a listing meets, each with strings and imports of its own.
   It is never run. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEPT __attribute__((noipa))

int counter, others[8];
static const int primes[] = {0x4241, 0x4443, 5, 7, 11, 13, 17, 19};
static const char first_name[] = "anchored first", second_name[] = "anchored second",
                  third_name[] = "anchored third";

KEPT void greets(void) { puts("hello, listing"); }

KEPT int in_order(int n) {
    printf("first %d\n", n);
    printf("second %d of %s\n", n, getenv("THIRD"));
    printf("first %d\n", n + 1);
    return n;
}

KEPT const char *chooses(int n) { return n > 3 ? "many" : "few"; }

KEPT int loops(char **names, int count) {
    int found = 0;
    for (int i = 0; i < count; i++) {
        if (!strstr(names[i], "needle")) printf("no luck in %s (%d)\n", names[i], i);
        else found += atoi(names[i]) * counter;
    }
    return found;
}

KEPT int switches(int n, int m) {
    switch (n) {
    case 0: return puts("case zero") + m;
    case 1: return printf("case one %d", m) * 3;
    case 2: return m * m;
    case 3: return puts("case three") - m;
    case 4: return counter++;
    case 5: return rand() ^ m;
    case 6: return printf("case six %d", m) | 5;
    case 7: return others[m & 7];
    }
    return -1;
}

KEPT double computes(double x, int n) { return x * 1.2345678912345 + primes[n & 7] + 0x12345678; }

KEPT int first_anchored(void) { return puts(first_name) + 1; }

KEPT int later_anchored(void) { return puts(third_name) + puts(second_name); }

/* The linker may keep this string only as the end of the next. */
KEPT int shares_a_tail(void) { return puts("of the line") + 1; }

KEPT int has_the_tail(void) { return puts("the end of the line") + 2; }

KEPT int many_arguments(int n) {
    return printf("%s %s %s %s %d", "one of four", "two of four", "three of four", "último", n) + 1;
}

KEPT __attribute__((cold, noreturn)) void gives_up(const char *why) {
    perror(why);
    abort();
}

KEPT int has_a_cold_part(int n) {
    if (rand() == n) gives_up("unlucky");
    return rand() + n;
}

KEPT int calls_a_pointer(int (*function)(void)) { return function() + 1; }

int main(int count, char **words) {
    greets();
    int sum = in_order(count) + *chooses(count) + loops(words, count) + switches(count, counter);
    sum += (int)computes(count, sum) + first_anchored() + later_anchored() + shares_a_tail();
    sum += has_the_tail() + many_arguments(sum) + has_a_cold_part(sum);
    return sum + calls_a_pointer(first_anchored);
}
