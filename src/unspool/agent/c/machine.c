#include "machine.h"

#include "system.h"

#define ENTRY(code) __asm__(".text\n.globl _start\n.balign 4\n_start:\n" code "\n")
#define IN(name, variable, value) register long variable __asm__(name) = value

#if defined(__x86_64__)

ENTRY("xor %ebp, %ebp\n mov %rsp, %rdi\n and $-16, %rsp\n call start");

long system_call(long number, long a, long b, long c, long d, long e, long f) {
    IN("r10", r10, d);
    IN("r8", r8, e);
    IN("r9", r9, f);
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

#elif defined(__i386__)

ENTRY("xor %ebp, %ebp\n mov %esp, %eax\n and $-16, %esp\n sub $12, %esp\n push %eax\n call start");

/* Seven registers are more than a compiler has to spare here. */
__asm__(".text\n.globl system_call\nsystem_call:\n"
        "push %ebp\n push %edi\n push %esi\n push %ebx\n"
        "mov 20(%esp), %eax\n mov 24(%esp), %ebx\n mov 28(%esp), %ecx\n mov 32(%esp), %edx\n"
        "mov 36(%esp), %esi\n mov 40(%esp), %edi\n mov 44(%esp), %ebp\n"
        "int $0x80\n"
        "pop %ebx\n pop %esi\n pop %edi\n pop %ebp\n ret\n");

#elif defined(__aarch64__)

ENTRY("mov x0, sp\n bl start");

long system_call(long number, long a, long b, long c, long d, long e, long f) {
    IN("x8", x8, number);
    IN("x0", x0, a);
    IN("x1", x1, b);
    IN("x2", x2, c);
    IN("x3", x3, d);
    IN("x4", x4, e);
    IN("x5", x5, f);
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    return x0;
}

#elif defined(__arm__)

ENTRY("mov r0, sp\n bic sp, sp, #7\n bl start");

long system_call(long number, long a, long b, long c, long d, long e, long f) {
    IN("r7", r7, number);
    IN("r0", r0, a);
    IN("r1", r1, b);
    IN("r2", r2, c);
    IN("r3", r3, d);
    IN("r4", r4, e);
    IN("r5", r5, f);
    __asm__ volatile("svc 0"
                     : "+r"(r0)
                     : "r"(r7), "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5)
                     : "memory");
    return r0;
}

/* The kernel names the processor as in "v5l" or "v7l". An ARMv5 has one CPU, and no barrier. */
void memory_barrier(void) {
    const char *platform = (const char *)auxiliary_value(AT_PLATFORM);
    if (!platform || platform[1] >= '7')
        __asm__ volatile(".inst 0xf57ff05b" ::: "memory"); /* dmb ish */
    else if (platform[1] == '6')
        __asm__ volatile("mcr p15, 0, %0, c7, c10, 5" : : "r"(0) : "memory");
}

/* What clang calls in place of the usual functions. */
void __aeabi_memcpy(void *to, const void *from, size_t size) { memcpy(to, from, size); }
void __aeabi_memcpy4(void *to, const void *from, size_t size) { memcpy(to, from, size); }
void __aeabi_memcpy8(void *to, const void *from, size_t size) { memcpy(to, from, size); }
void __aeabi_memclr(void *to, size_t size) { memset(to, 0, size); }
void __aeabi_memclr4(void *to, size_t size) { memset(to, 0, size); }
void __aeabi_memclr8(void *to, size_t size) { memset(to, 0, size); }

#elif defined(__powerpc__)

#ifdef __powerpc64__
/* The kernel puts the entry point's address in r12, from which `start` finds its TOC. */
ENTRY("mr 3, 1\n clrrdi 1, 1, 4\n li 0, 0\n stdu 0, -128(1)\n"
      "addis 2, 12, .TOC.-_start@ha\n addi 2, 2, .TOC.-_start@l\n bl start\n nop");
#else
ENTRY("mr 3, 1\n clrrwi 1, 1, 4\n li 0, 0\n stwu 0, -16(1)\n bl start");
#endif

long system_call(long number, long a, long b, long c, long d, long e, long f) {
    IN("r0", r0, number);
    IN("r3", r3, a);
    IN("r4", r4, b);
    IN("r5", r5, c);
    IN("r6", r6, d);
    IN("r7", r7, e);
    IN("r8", r8, f);
    /* A failure sets a condition bit, and leaves the errno positive. */
    __asm__ volatile("sc\n bns+ 1f\n neg 3, 3\n1:"
                     : "+r"(r0), "+r"(r3), "+r"(r4), "+r"(r5), "+r"(r6), "+r"(r7), "+r"(r8)
                     :
                     : "r9", "r10", "r11", "r12", "cr0", "ctr", "xer", "memory");
    return r3;
}

#elif defined(__riscv)

ENTRY("mv a0, sp\n call start");

long system_call(long number, long a, long b, long c, long d, long e, long f) {
    IN("a7", a7, number);
    IN("a0", a0, a);
    IN("a1", a1, b);
    IN("a2", a2, c);
    IN("a3", a3, d);
    IN("a4", a4, e);
    IN("a5", a5, f);
    __asm__ volatile("ecall"
                     : "+r"(a0)
                     : "r"(a7), "r"(a1), "r"(a2), "r"(a3), "r"(a4), "r"(a5)
                     : "memory");
    return a0;
}

#elif defined(__mips__)

/* Linkers look for __start here. In o32 a caller leaves room for four arguments. */
#ifdef __mips64
ENTRY(".globl __start\n__start: move $4, $sp\n jal start");
#else
ENTRY(".globl __start\n__start: move $4, $sp\n addiu $sp, $sp, -16\n jal start");
#endif

long system_call(long number, long a, long b, long c, long d, long e, long f) {
    IN("$2", v0, number);
    IN("$4", a0, a);
    IN("$5", a1, b);
    IN("$6", a2, c);
    IN("$7", a3, d);
    IN("$8", fifth, e);
    IN("$9", sixth, f);
    __asm__ volatile(
#ifdef __mips64
        "syscall"
#else
        "addiu $sp, $sp, -32\n sw $8, 16($sp)\n sw $9, 20($sp)\n syscall\n addiu $sp, $sp, 32"
#endif
        : "+r"(v0), "+r"(a3), "+r"(fifth), "+r"(sixth)
        : "r"(a0), "r"(a1), "r"(a2)
        : "$1", "$3", "$10", "$11", "$12", "$13", "$14", "$15", "$24", "$25", "hi", "lo", "memory");
    return a3 ? -v0 : v0; /* a failure sets a3, and leaves the errno positive */
}

#else
#error this compiler is for another architecture
#endif

#ifndef __arm__
void memory_barrier(void) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
#endif
