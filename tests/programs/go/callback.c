//go:build cgo

#include <alloca.h>

#include "_cgo_export.h"

volatile int size = 100;

/* Its frame can be found only from the frame pointer, which Go's frames must give back. */
void in_c(void)
{
    volatile char *bytes = alloca(size);
    calledBack();
    *bytes = 0;
}
