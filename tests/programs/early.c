/* The loader calls `early` before it jumps to the program's entry. */
#include "common.h"

APART void first(void) { ESCAPE(0); }
APART void last(void) { ESCAPE(0); }

static void early(void) { first(); sink++; }
__attribute__((section(".preinit_array"), used)) static void (*hook)(void) = early;

int main(void)
{
    last();
    return opaque(0);
}
