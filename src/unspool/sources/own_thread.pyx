"""The registers of the calling thread."""

from libc.stdint cimport uintptr_t

cdef extern from *:
    """
    #ifdef __linux__
    #include <ucontext.h>
    #pragma weak getcontext  /* musl has none */
    #define UNSPOOL_CAN_CAPTURE (getcontext != NULL)
    #if defined(__powerpc64__)
    #define UNSPOOL_REGISTERS(c) ((void *)(c).uc_mcontext.gp_regs)
    #elif defined(__powerpc__) && defined(__GLIBC__)
    #define UNSPOOL_REGISTERS(c) ((void *)(c).uc_mcontext.uc_regs)
    #elif defined(__aarch64__)
    #define UNSPOOL_REGISTERS(c) ((void *)(c).uc_mcontext.regs)
    #elif defined(__arm__)
    #define UNSPOOL_REGISTERS(c) ((void *)&(c).uc_mcontext.arm_r0)
    #else
    #define UNSPOOL_REGISTERS(c) ((void *)&(c).uc_mcontext)
    #endif
    #else
    typedef struct { int none; } unspool_context;
    #define ucontext_t unspool_context
    #define getcontext(context) (-1)
    #define UNSPOOL_CAN_CAPTURE 0
    #define UNSPOOL_REGISTERS(c) NULL
    #endif
    """
    ctypedef struct ucontext_t:
        pass
    int getcontext(ucontext_t *context)
    const bint CAN_CAPTURE "UNSPOOL_CAN_CAPTURE"
    void *registers_of "UNSPOOL_REGISTERS" (ucontext_t context)


def with_registers(use):
    cdef ucontext_t context
    if not CAN_CAPTURE or getcontext(&context) < 0:
        return None
    return use(<uintptr_t>registers_of(context))
