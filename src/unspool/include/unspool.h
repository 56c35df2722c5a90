/* unspool.h: backtraces and small cores from inside a Linux program. MIT licence.
 *
 * For C99 and C++ with GCC or clang, on x86, ARM, AArch64, PowerPC, RISC-V and MIPS. There is
 * nothing to link, and any number of files may include it: those of one program or shared library
 * have one work area. A call that fails gives minus an errno value and leaves errno alone. Modules
 * are found through /proc/self/maps.
 *
 * Safe in a signal handler, and with no allocation:
 *
 *   int unspool_write_core(int fd);
 *   int unspool_write_signal_core(int fd, const void *siginfo, const void *ucontext);
 *       Write an ELF core of this thread, for `unspool stack` or gdb. `fd` may be a pipe.
 *   int unspool_print_signal_backtrace(int fd, const void *siginfo, const void *ucontext);
 *   int unspool_print_addresses(int fd, void *const *return_addresses, int count);
 *       Print lines of ASCII, for `unspool symbolize`.
 *
 * For crashes:
 *
 *   int unspool_install_crash_handler(int core_fd, int log_fd);
 *   int unspool_install_crash_handler_at(const char *core_path, int log_fd);
 *       On a crash, write a core and print a backtrace (-1 or NULL: do not). Then call the handler
 *       that this one replaced, or die by the signal if there was none.
 *
 * A stack overflow is reported only in a thread that has an alternate signal stack, and Linux
 * starts every thread without one. The thread that installs the handler gets one. For the others:
 *
 *   #define UNSPOOL_WRAP_PTHREAD_CREATE 1
 *       Before the #include, in one file or more: every thread from pthread_create gets one, also
 *       those of libraries and std::thread. For glibc and musl, static or dynamic.
 *   int unspool_give_alternate_stacks(void);
 *       Give one to each thread that exists now, by a SIGURG that may end its sleep with EINTR.
 *       The result is the number of threads that did not answer.
 *   int unspool_use_alternate_stack(void *memory, size_t size);
 *       Give this memory to the calling thread.
 *
 * Not reported: an overflow in a thread that none of these has reached, such as a later one from
 * thrd_create, from clone or from inside the C library; and any fault in a thread that blocks its
 * signal. The kernel then kills the process without running a handler.
 *
 * With the toolchain's unwinder, which may take locks and allocate:
 *
 *   int unspool_backtrace(void **return_addresses, int most);
 *       Give the number of addresses stored. The first lies in the calling function.
 *   int unspool_print_backtrace(int fd);
 *       Print them, with the registers and some stack if the unwinder did not reach the end.
 *
 * Names that start with usp_ or USP_ are private.
 */
#ifndef UNSPOOL_H
#define UNSPOOL_H

#include <stddef.h>

/* The most of one stack that a core holds. */
#ifndef UNSPOOL_CORE_STACK_BYTES
#define UNSPOOL_CORE_STACK_BYTES (16ul << 20)
#endif
/* The most stack that a printed backtrace holds. With 0 it holds no registers either. */
#ifndef UNSPOOL_PRINTED_STACK_BYTES
#define UNSPOOL_PRINTED_STACK_BYTES 4096
#endif
#ifndef UNSPOOL_PRINTED_FRAMES
#define UNSPOOL_PRINTED_FRAMES 128
#endif
/* A library takes about four. */
#ifndef UNSPOOL_MAPPINGS
#define UNSPOOL_MAPPINGS 1024
#else
#define USP_IS_RESIZED
#endif
/* Not the default, since it would collide with a program's own pthread_create or --wrap. */
#ifndef UNSPOOL_WRAP_PTHREAD_CREATE
#define UNSPOOL_WRAP_PTHREAD_CREATE 0
#endif
/* With 0, libgcc's unwinder is neither linked nor called. A bare-metal one would abort. */
#ifndef UNSPOOL_USE_UNWINDER
#ifdef __linux__
#define UNSPOOL_USE_UNWINDER 1
#else
#define UNSPOOL_USE_UNWINDER 0
#endif
#endif

#if UNSPOOL_USE_UNWINDER
#include <unwind.h>
#endif
#if UNSPOOL_WRAP_PTHREAD_CREATE
#include <dlfcn.h>
#include <pthread.h>
#endif

/* These are macros so that the first frame is the caller's own, and is not lost to a tail call. */
#define unspool_write_core(fd) USP_WITH_REGISTERS(usp_write_core((fd), usp_registers, NULL))
#define unspool_print_backtrace(fd) USP_WITH_REGISTERS(usp_print_backtrace((fd), usp_registers))
#define unspool_backtrace(return_addresses, most) \
    USP_NO_TAIL_CALL(usp_backtrace((return_addresses), (most)))

#define USP_NO_TAIL_CALL(call)                                 \
    __extension__({                                            \
        int usp_result = (call);                               \
        __asm__ __volatile__("" : "+r"(usp_result)::"memory"); \
        usp_result;                                            \
    })
#define USP_WITH_REGISTERS(call)                                  \
    __extension__({                                               \
        usp_word usp_registers[USP_REGISTERS] = {0}, usp_scratch; \
        USP_CAPTURE(usp_registers, usp_scratch);                  \
        USP_NO_TAIL_CALL(call);                                   \
    })

/* MIPS16 has no instruction for a system call, and none that is atomic. */
#ifdef __mips16
#define USP_INSTRUCTION_SET __attribute__((__nomips16__))
#else
#define USP_INSTRUCTION_SET
#endif

/* `inline` keeps what a file does not use out of it, even at -O0. `noinline` keeps the rest small,
 * and out of the caller's frame. */
#define USP_INLINE static __inline__ __attribute__((__unused__)) USP_INSTRUCTION_SET
#define USP_FUNCTION USP_INLINE __attribute__((__noinline__))
#define USP_ALWAYS_INLINE USP_INLINE __attribute__((__always_inline__))
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

typedef unsigned long usp_word;
typedef __UINT16_TYPE__ usp_u16;
typedef __UINT32_TYPE__ usp_u32;

#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define USP_BY_ORDER(little, big) big
#else
#define USP_BY_ORDER(little, big) little
#endif
#if __SIZEOF_LONG__ == 8
#define USP_BY_WIDTH(narrow, wide) wide
#else
#define USP_BY_WIDTH(narrow, wide) narrow
#endif

/* ---- Architectures ----
 *
 * USP_REGISTERS, USP_PC, USP_SP: the length of elf_gregset_t, and places in it.
 * USP_NAMES: its registers as unspool calls them; "-" is not printed.
 * USP_CAPTURE: stores the registers as they are at its first instruction.
 * USP_CONTEXT: where a ucontext_t has them; in USP_CONTEXT_ORDER, if not in the same order.
 * USP_CHAIN_NEXT, USP_CHAIN_RETURN: the words of a frame record, from the frame pointer; or
 *     USP_NO_CHAIN, if compilers keep none.
 * usp_syscall: takes five arguments. The sixth, mmap's offset, is 0 except on i386.
 */

#if defined(__x86_64__) && defined(__LP64__)

#define USP_ARCH "x86_64"
#define USP_NUMBER(x86_64, i386, arm, powerpc, generic, mips) x86_64
enum { USP_MACHINE = 62, USP_REGISTERS = 27, USP_PC = 16, USP_SP = 19 };
enum { USP_CHAIN_NEXT = 0, USP_CHAIN_RETURN = 1 };
#define USP_NAMES "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi - pc - - rsp"
#define USP_CONTEXT(words) ((words) + 5)
#define USP_CONTEXT_ORDER 7, 6, 5, 4, 10, 11, 3, 2, 1, 0, 13, 14, 12, 9, 8, -1, 16, -1, 17, 15
#define USP_CAPTURE(to, scratch)                                                          \
    __asm__ __volatile__("0: movq %%r15, 0(%1); movq %%r14, 8(%1); movq %%r13, 16(%1)\n"  \
                         "movq %%r12, 24(%1); movq %%rbp, 32(%1); movq %%rbx, 40(%1)\n"   \
                         "movq %%r11, 48(%1); movq %%r10, 56(%1); movq %%r9, 64(%1)\n"    \
                         "movq %%r8, 72(%1); movq %%rax, 80(%1); movq %%rcx, 88(%1)\n"    \
                         "movq %%rdx, 96(%1); movq %%rsi, 104(%1); movq %%rdi, 112(%1)\n" \
                         "movq %%rsp, 152(%1); leaq 0b(%%rip), %0; movq %0, 128(%1)"      \
                         : "=&r"(scratch) : "r"(to) : "memory")

USP_ALWAYS_INLINE long usp_syscall(long number, long a, long b, long c, long d, long e)
{
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
    __asm__ __volatile__("syscall"
                         : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                         : "rcx", "r11", "memory");
    return number;
}

/* The kernel brings no code for a signal handler to return to. */
#define USP_RESTORER(address)                                                   \
    __asm__(".pushsection .text.usp_restorer, \"ax\", @progbits\n"              \
            "nop; 0: movq $15, %%rax; syscall\n.popsection\nleaq 0b(%%rip), %0" \
            : "=r"(address))

#elif defined(__i386__)

#define USP_ARCH "i386"
#define USP_NUMBER(x86_64, i386, arm, powerpc, generic, mips) i386
#define USP_SHORT_UIDS
enum { USP_MACHINE = 3, USP_REGISTERS = 17, USP_PC = 12, USP_SP = 15 };
enum { USP_CHAIN_NEXT = 0, USP_CHAIN_RETURN = 1 };
#define USP_NAMES "ebx ecx edx esi edi ebp eax - - - - - pc - - esp"
#define USP_CONTEXT(words) ((words) + 5)
#define USP_CONTEXT_ORDER 8, 10, 9, 5, 4, 6, 11, 3, 2, 1, 0, -1, 14, 15, 16, 7, 18
#define USP_CAPTURE(to, scratch)                                                        \
    __asm__ __volatile__("0: movl %%ebx, 0(%1); movl %%ecx, 4(%1); movl %%edx, 8(%1)\n" \
                         "movl %%esi, 12(%1); movl %%edi, 16(%1); movl %%ebp, 20(%1)\n" \
                         "movl %%eax, 24(%1); movl %%esp, 60(%1)\n"                     \
                         "call 1f; 1: popl %0; subl $(1b - 0b), %0; movl %0, 48(%1)"    \
                         : "=&r"(scratch) : "r"(to) : "memory", "cc")

USP_ALWAYS_INLINE long usp_syscall(long number, long a, long b, long c, long d, long e)
{
    __asm__ __volatile__("int $0x80"
                         : "+a"(number) : "b"(a), "c"(b), "d"(c), "S"(d), "D"(e) : "memory");
    return number;
}

/* The code that qemu-i386 7.2 brings for a signal handler to return to is at the wrong address. */
#define USP_RESTORER(address)                                        \
    __asm__(".pushsection .text.usp_restorer, \"ax\", @progbits\n"   \
            "nop; 2: movl $173, %%eax; int $0x80\n.popsection\n"     \
            "call 3f; 3: popl %0; leal 2b - 3b(%0), %0"              \
            : "=r"(address))

#elif defined(__arm__) && (defined(__thumb2__) || !defined(__thumb__))

#define USP_ARCH USP_BY_ORDER("arm", "armeb")
#define USP_NUMBER(x86_64, i386, arm, powerpc, generic, mips) arm
#define USP_SHORT_UIDS
#define USP_ELF_FLAGS 0x05000000
enum { USP_MACHINE = 40, USP_REGISTERS = 18, USP_PC = 15, USP_SP = 13 };
#ifdef __clang__
enum { USP_CHAIN_NEXT = 0, USP_CHAIN_RETURN = 1 };
#else /* GCC keeps no chain in Thumb code, as the first record then shows. */
enum { USP_CHAIN_NEXT = -1, USP_CHAIN_RETURN = 0 };
#endif
#define USP_NAMES "r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 r11 r12 sp lr pc cpsr"
#define USP_CONTEXT(words) ((words) + 8)
#ifdef __thumb__
#define USP_THUMB_FLAG "0x20" /* which mrs does not give */
#else
#define USP_THUMB_FLAG "0"
#endif
#define USP_CAPTURE(to, scratch)                                                       \
    __asm__ __volatile__("0: stm %1, {r0-r12}\nstr sp, [%1, #52]\nstr lr, [%1, #56]\n" \
                         "adr %0, 0b\nbic %0, %0, #1\nstr %0, [%1, #60]\n"             \
                         "mrs %0, apsr\norr %0, %0, #" USP_THUMB_FLAG "\n"             \
                         "str %0, [%1, #64]"                                           \
                         : "=&r"(scratch) : "r"(to) : "memory")
#define USP_CODE_ADDRESS(pointer) ((pointer) & ~1ul)

USP_ALWAYS_INLINE long usp_syscall(long number, long a, long b, long c, long d, long e)
{
    register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c;
    register long r3 __asm__("r3") = d, r4 __asm__("r4") = e, r5 __asm__("r5") = 0;
    /* r7 may be the frame pointer, which cannot be an operand. */
    __asm__ __volatile__("mov ip, r7\nmov r7, %1\nsvc #0\nmov r7, ip"
                         : "+r"(r0) : "r"(number), "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5)
                         : "ip", "memory");
    return r0;
}

#elif defined(__aarch64__) && defined(__LP64__)

#define USP_ARCH USP_BY_ORDER("aarch64", "aarch64_be")
#define USP_NUMBER(x86_64, i386, arm, powerpc, generic, mips) generic
enum { USP_MACHINE = 183, USP_REGISTERS = 34, USP_PC = 32, USP_SP = 31 };
enum { USP_CHAIN_NEXT = 0, USP_CHAIN_RETURN = 1 };
#define USP_NAMES                                                                    \
    "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 x20 x21 " \
    "x22 x23 x24 x25 x26 x27 x28 x29 x30 sp pc"
#define USP_CONTEXT(words) ((words) + 23)
#define USP_CAPTURE(to, scratch)                                                            \
    __asm__ __volatile__("0:\n.irp n, 0," USP_1_TO_30 "\nstr x\\n, [%1, #8 * \\n]\n.endr\n" \
                         "mov %0, sp\nstr %0, [%1, #248]\nadr %0, 0b\nstr %0, [%1, #256]"   \
                         : "=&r"(scratch) : "r"(to) : "memory")
#define USP_CODE_ADDRESS(pointer) usp_unsigned(pointer)
#define USP_SIGNATURE_MASK (~0ul >> 9 ^ usp_unsigned(~0ul >> 9))

USP_FUNCTION usp_word usp_unsigned(usp_word pointer)
{
    __asm__("mov x30, %0\nhint #7 // xpaclri\nmov %0, x30" : "+r"(pointer) : : "x30");
    return pointer;
}

USP_ALWAYS_INLINE long usp_syscall(long number, long a, long b, long c, long d, long e)
{
    register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = 0;
    register long x8 __asm__("x8") = number;
    __asm__ __volatile__("svc #0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8)
                         : "memory");
    return x0;
}

#elif defined(__powerpc__)

#define USP_ARCH USP_BY_WIDTH("ppc32", USP_BY_ORDER("ppc64le", "ppc64"))
#define USP_NUMBER(x86_64, i386, arm, powerpc, generic, mips) powerpc
#if defined(_CALL_ELF) && _CALL_ELF == 2
#define USP_ELF_FLAGS 2
#endif
enum { USP_MACHINE = USP_BY_WIDTH(20, 21), USP_REGISTERS = 48, USP_PC = 32, USP_SP = 1 };
enum { USP_CHAIN_NEXT = 0, USP_CHAIN_RETURN = USP_BY_WIDTH(1, 2) };
#define USP_RETURN_IS_IN_NEXT_RECORD 1
#define USP_NAMES                                                                    \
    "r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 r11 r12 r13 r14 r15 r16 r17 r18 r19 r20 r21 " \
    "r22 r23 r24 r25 r26 r27 r28 r29 r30 r31 pc - - ctr lr"
#define USP_CONTEXT(words) USP_BY_WIDTH((const usp_word *)(words)[12], (words) + 29)
#define USP_STORE(source, slot) \
    USP_BY_WIDTH("stw " source ", 4 * ", "std " source ", 8 * ") slot "(%1)\n"
#define USP_CAPTURE(to, scratch)                                                                \
    __asm__ __volatile__("0:\n.irp n, 0," USP_1_TO_30 ",31\n" USP_STORE("\\n", "\\n") ".endr\n" \
                         "mfctr %0\n" USP_STORE("%0", "35") "mflr %0\n" USP_STORE("%0", "36")   \
                         "mfcr %0\n" USP_STORE("%0", "38")                                      \
                         "bcl 20, 31, 1f\n1: mflr %0\naddi %0, %0, 0b - 1b\n"                   \
                         USP_STORE("%0", "32")                                                  \
                         : "=&b"(scratch) : "b"(to) : "lr", "memory")

USP_ALWAYS_INLINE long usp_syscall(long number, long a, long b, long c, long d, long e)
{
    register long r0 __asm__("r0") = number, r3 __asm__("r3") = a, r4 __asm__("r4") = b;
    register long r5 __asm__("r5") = c, r6 __asm__("r6") = d, r7 __asm__("r7") = e;
    register long r8 __asm__("r8") = 0;
    __asm__ __volatile__("sc\nbns+ 1f\nneg %1, %1\n1:"
                         : "+r"(r0), "+r"(r3), "+r"(r4), "+r"(r5), "+r"(r6), "+r"(r7), "+r"(r8)
                         : : "r9", "r10", "r11", "r12", "cr0", "ctr", "xer", "memory");
    return r3;
}

#elif defined(__riscv) && !defined(__riscv_32e)

#define USP_ARCH USP_BY_WIDTH("riscv32", "riscv64")
#define USP_NUMBER(x86_64, i386, arm, powerpc, generic, mips) generic
enum { USP_MACHINE = 243, USP_REGISTERS = 32, USP_PC = 0, USP_SP = 2 };
enum { USP_CHAIN_NEXT = -2, USP_CHAIN_RETURN = -1 };
#define USP_NAMES                                                                 \
    "pc ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 " \
    "s9 s10 s11 t3 t4 t5 t6"
#define USP_CONTEXT(words) ((words) + USP_BY_WIDTH(40, 22))
#define USP_STORE(source, slot) \
    USP_BY_WIDTH("sw " source ", 4 * ", "sd " source ", 8 * ") slot "(%1)\n"
#define USP_CAPTURE(to, scratch)                                                         \
    __asm__ __volatile__("auipc %0, 0\n" USP_STORE("%0", "0")                            \
                         ".irp n, " USP_1_TO_30 ",31\n" USP_STORE("x\\n", "\\n") ".endr" \
                         : "=&r"(scratch) : "r"(to) : "t0", "ra", "memory")

USP_ALWAYS_INLINE long usp_syscall(long number, long a, long b, long c, long d, long e)
{
    register long a0 __asm__("a0") = a, a1 __asm__("a1") = b, a2 __asm__("a2") = c;
    register long a3 __asm__("a3") = d, a4 __asm__("a4") = e, a5 __asm__("a5") = 0;
    register long a7 __asm__("a7") = number;
    __asm__ __volatile__("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a3), "r"(a4), "r"(a5), "r"(a7)
                         : "memory");
    return a0;
}

#elif defined(__mips__)

#if defined(__mips_micromips) || (defined(__mips_isa_rev) && __mips_isa_rev >= 6) \
    || (defined(_ABIN32) && _MIPS_SIM == _ABIN32)
#error "unspool.h is for MIPS o32 and n64, and not for microMIPS, R6 or n32"
#endif

#define USP_ARCH USP_BY_WIDTH("mips", "mips64") USP_BY_ORDER("el", "")
#define USP_NUMBER(x86_64, i386, arm, powerpc, generic, mips) mips
#define USP_NO_CHAIN
enum { USP_MACHINE = 8, USP_REGISTERS = 45, USP_R0 = USP_BY_WIDTH(6, 0) };
enum { USP_PC = USP_R0 + 34, USP_SP = USP_R0 + 29 };
#define USP_NAMES                                                               \
    USP_BY_WIDTH("- - - - - - - at v0 v1 a0 a1 a2 a3 t0 t1 t2 t3 t4 t5 t6 t7 ", \
                 "- at v0 v1 a0 a1 a2 a3 a4 a5 a6 a7 t0 t1 t2 t3 ")             \
    "s0 s1 s2 s3 s4 s5 s6 s7 t8 t9 - - gp sp s8 ra - - pc"
#if __SIZEOF_LONG__ == 8
#define USP_CONTEXT(words) ((words) + 5)
#define USP_CONTEXT_ORDER                                                                     \
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, \
    25, -1, -1, 28, 29, 30, 31, 68, 64, 72
#else /* Each register has 64 bits there. */
#define USP_CONTEXT(words) ((words) + USP_BY_ORDER(8, 9))
#define USP_CONTEXT_ORDER                                                                       \
    -1, -1, -1, -1, -1, -1, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 36, \
    38, 40, 42, 44, 46, 48, 50, 52, -1, -1, 58, 60, 62, 64, 138, 136, 0
#endif
#define USP_STORE(slot) USP_BY_WIDTH("sw %0, 24 + 4 * ", "sd %0, 8 * ") slot "(%1)\n"
/* An attribute can make any function MIPS16 or not, so this has only what assembles as both. They
 * read the pc in different ways, and a call gives it instead. */
#define USP_CAPTURE(to, scratch)                                         \
    __asm__ __volatile__("" : : : "memory");                             \
    scratch = usp_return_address();                                      \
    __asm__ __volatile__(USP_STORE("34")                                 \
                         ".irp n, 16,17,18,19,20,21,22,23,28,29,30,31\n" \
                         "move %0, $\\n\n" USP_STORE("\\n") ".endr"      \
                         : "+&d"(scratch) : "d"(to) : "memory")
#define USP_CODE_ADDRESS(pointer) ((pointer) & ~1ul)

USP_FUNCTION usp_word usp_return_address(void)
{
    __asm__ __volatile__("" : : : "memory");
    return (usp_word)__builtin_return_address(0);
}

#define USP_CLOBBERED "$1", "$3", "$10", "$11", "$12", "$13", "$14", "$15", "$24", "$25", "hi", "lo"

/* An old kernel restarts a call at the instruction before it, which must therefore set v0. */
USP_ALWAYS_INLINE long usp_syscall(long number, long a, long b, long c, long d, long e)
{
#if __SIZEOF_LONG__ == 4
    void *frame = __builtin_frame_address(0); /* so that the tables hold while sp is moved */
#endif
    register long v0 __asm__("$2"), a0 __asm__("$4") = a, a1 __asm__("$5") = b;
    register long a2 __asm__("$6") = c, a3 __asm__("$7") = d, fifth __asm__("$8") = e;
#if __SIZEOF_LONG__ == 4
    __asm__ __volatile__("addiu $sp, $sp, -32\nsw %2, 16($sp)\nsw $0, 20($sp)\n"
                         "move %0, %3\nsyscall\naddiu $sp, $sp, 32"
                         : "=&r"(v0), "+r"(a3), "+r"(fifth)
                         : "r"(number), "r"(a0), "r"(a1), "r"(a2), "r"(frame)
                         : USP_CLOBBERED, "$9", "memory");
#else
    register long sixth __asm__("$9") = 0;
    __asm__ __volatile__("move %0, %4\nsyscall"
                         : "=&r"(v0), "+r"(a3), "+r"(fifth), "+r"(sixth)
                         : "r"(number), "r"(a0), "r"(a1), "r"(a2)
                         : USP_CLOBBERED, "memory");
#endif
    return a3 ? -v0 : v0;
}

#else
#error "unspool.h is for x86, ARM, Thumb-2, AArch64, PowerPC, RISC-V and MIPS"
#endif

#define USP_1_TO_30 \
    "1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30"
#ifndef USP_ELF_FLAGS
#define USP_ELF_FLAGS 0
#endif
#ifndef USP_CODE_ADDRESS
#define USP_CODE_ADDRESS(pointer) (pointer)
#endif
#ifndef USP_SIGNATURE_MASK
#define USP_SIGNATURE_MASK 0ul
#endif
#ifndef USP_RETURN_IS_IN_NEXT_RECORD
#define USP_RETURN_IS_IN_NEXT_RECORD 0
#endif

/* ---- Linux, with no C library: its names and numbers may be hidden, or not Linux's ---- */

enum {
    USP_READ = USP_NUMBER(0, 3, 3, 3, 63, USP_BY_WIDTH(4003, 5000)),
    USP_WRITE = USP_NUMBER(1, 4, 4, 4, 64, USP_BY_WIDTH(4004, 5001)),
    USP_CLOSE = USP_NUMBER(3, 6, 6, 6, 57, USP_BY_WIDTH(4006, 5003)),
    USP_OPENAT = USP_NUMBER(257, 295, 322, 286, 56, USP_BY_WIDTH(4288, 5247)),
    USP_PIPE2 = USP_NUMBER(293, 331, 359, 317, 59, USP_BY_WIDTH(4328, 5287)),
    USP_PPOLL = USP_NUMBER(271, 309, 336, 281, USP_BY_WIDTH(414, 73), USP_BY_WIDTH(4302, 5261)),
    USP_GETPID = USP_NUMBER(39, 20, 20, 20, 172, USP_BY_WIDTH(4020, 5038)),
    USP_GETTID = USP_NUMBER(186, 224, 224, 207, 178, USP_BY_WIDTH(4222, 5178)),
    USP_TGKILL = USP_NUMBER(234, 270, 268, 250, 131, USP_BY_WIDTH(4266, 5225)),
    USP_PRCTL = USP_NUMBER(157, 172, 172, 171, 167, USP_BY_WIDTH(4192, 5153)),
    USP_SIGACTION = USP_NUMBER(13, 174, 174, 173, 134, USP_BY_WIDTH(4194, 5013)),
    USP_SIGALTSTACK = USP_NUMBER(131, 186, 186, 185, 132, USP_BY_WIDTH(4206, 5129)),
    USP_SIGPROCMASK = USP_NUMBER(14, 175, 175, 174, 135, USP_BY_WIDTH(4195, 5014)),
    USP_MMAP = USP_NUMBER(9, 90, 192, 90, 222, USP_BY_WIDTH(4090, 5009)),
    USP_MPROTECT = USP_NUMBER(10, 125, 125, 125, 226, USP_BY_WIDTH(4125, 5010)),
    USP_MUNMAP = USP_NUMBER(11, 91, 91, 91, 215, USP_BY_WIDTH(4091, 5011)),
    /* _llseek with 32 bits */
    USP_LSEEK = USP_NUMBER(8, 140, 140, USP_BY_WIDTH(140, 19), 62, USP_BY_WIDTH(4140, 5008)),
    USP_FTRUNCATE = USP_NUMBER(77, 93, 93, 93, 46, USP_BY_WIDTH(4093, 5075)),
    USP_GETDENTS64 = USP_NUMBER(217, 220, 217, 202, 61, USP_BY_WIDTH(4219, 5308)),
    USP_PRLIMIT64 = USP_NUMBER(302, 340, 369, 325, 261, USP_BY_WIDTH(4338, 5297))
};
enum { USP_ESRCH = 3, USP_EINTR = 4, USP_EIO = 5, USP_EBADF = 9, USP_EAGAIN = 11 };
enum { USP_ENOMEM = 12, USP_EBUSY = 16, USP_EMFILE = 24 };
enum { USP_AT_FDCWD = -100, USP_POLLOUT = 4, USP_O_CLOEXEC = 02000000, USP_PR_GET_NAME = 16 };
enum { USP_SS_ONSTACK = 1, USP_SS_DISABLE = 2, USP_SIGINFO_BYTES = 128 };
enum { USP_SA_RESTORER = 0x04000000, USP_SA_ONSTACK = 0x08000000 };
enum { USP_SA_RESTART = 0x10000000, USP_SA_NODEFER = 0x40000000, USP_SA_RESETHAND_BIT = 31 };
enum { USP_EPIPE = 32, USP_SIGPIPE = 13, USP_SIG_DFL = 0, USP_SIG_IGN = 1 };
enum { USP_SI_TKILL = -6, USP_SEEK_SET = 0, USP_SEEK_CUR, USP_SEEK_END, USP_PROT_READ_WRITE = 3 };
enum { USP_AT_PHDR = 3, USP_AT_PHENT, USP_AT_PHNUM, USP_AT_ENTRY = 9, USP_AT_RANDOM = 25 };
enum { USP_PT_LOAD = 1, USP_PT_DYNAMIC, USP_PT_NOTE = 4, USP_DT_DEBUG = 21 };
enum { USP_X = 1, USP_W = 2, USP_R = 4 };
enum { USP_PAGE = 4096, USP_WORD = sizeof(usp_word) }; /* a real page is a multiple of this */

#ifdef __mips__ /* which has these from IRIX */
enum { USP_ENAMETOOLONG = 78, USP_ENOSYS = 89, USP_O_REPLACE = 01401, USP_O_NONBLOCK = 0200 };
enum { USP_SIGBUS = 10, USP_SIGSYS = 12, USP_SIGURG = 21, USP_SIG_SETMASK = 3, USP_SA_SIGINFO = 8 };
enum { USP_SIGSET_BYTES = 16, USP_RLIMIT_NOFILE = 5, USP_MAP_PRIVATE_ANONYMOUS = 0x802 };
struct usp_signal_stack { usp_word start, size; int flags; };
struct usp_siginfo { int number, code, error; usp_word address; };
/* The rest is the mask, and room for a restorer that only qemu-user writes. */
struct usp_action { unsigned flags; usp_word handler, rest[5]; };
#define USP_ACTION(handler, flags, mask) {flags, handler, {mask, mask, mask, mask, 0}}
#else
enum { USP_ENAMETOOLONG = 36, USP_ENOSYS = 38, USP_O_REPLACE = 01101, USP_O_NONBLOCK = 04000 };
enum { USP_SIGBUS = 7, USP_SIGSYS = 31, USP_SIGURG = 23, USP_SIG_SETMASK = 2, USP_SA_SIGINFO = 4 };
enum { USP_SIGSET_BYTES = 8, USP_RLIMIT_NOFILE = 7, USP_MAP_PRIVATE_ANONYMOUS = 0x22 };
struct usp_signal_stack { usp_word start; int flags; usp_word size; };
struct usp_siginfo { int number, error, code; usp_word address; };
/* The rest is a restorer, except on RISC-V, and the mask. */
struct usp_action { usp_word handler, flags, rest[3]; };
#define USP_ACTION(handler, flags, mask) {handler, flags, {mask, mask, mask}}
#endif
enum { USP_SIGSET_WORDS = USP_SIGSET_BYTES / sizeof(usp_word) };
enum { USP_UC_STACK = 2 }; /* the word of a ucontext_t at which its usp_signal_stack starts */
typedef void (*usp_handler)(int signal, void *siginfo, void *ucontext);

struct usp_elf_header {
    unsigned char ident[16];
    usp_u16 type, machine;
    usp_u32 version;
    usp_word entry, segments_at, sections_at;
    usp_u32 flags;
    usp_u16 size, segment_size, segments, section_size, sections, names;
};

struct usp_segment {
    usp_u32 type;
    USP_BY_WIDTH(, usp_u32 flags;)
    usp_word offset, address, physical, file_size, memory_size;
    USP_BY_WIDTH(usp_u32 flags;, )
    usp_word align;
};

USP_FUNCTION long usp_trap(long number, long a, long b, long c, long d)
{
    return usp_syscall(number, a, b, c, d, 0);
}

USP_FUNCTION long usp_trap5(long number, long a, long b, long c, long d, long e)
{
    return usp_syscall(number, a, b, c, d, e);
}

USP_INLINE int usp_pid(void) { return (int)usp_trap(USP_GETPID, 0, 0, 0, 0); }
USP_INLINE int usp_tid(void) { return (int)usp_trap(USP_GETTID, 0, 0, 0, 0); }

USP_FUNCTION int usp_has_ended(int tid)
{
    return usp_trap(USP_TGKILL, usp_pid(), tid, 0, 0) == -USP_ESRCH;
}

USP_FUNCTION long usp_call(long number, long a, long b, long c, long d)
{
    long result;
    do
        result = usp_trap(number, a, b, c, d);
    while (result == -USP_EINTR);
    return result;
}

USP_FUNCTION long usp_open(const char *path, long flags)
{
    return usp_call(USP_OPENAT, USP_AT_FDCWD, (long)path, flags | USP_O_CLOEXEC, 0600);
}

USP_INLINE void usp_close(long fd) { usp_trap(USP_CLOSE, fd, 0, 0, 0); }

/* Waits a few milliseconds, or until `fd` takes output. */
USP_FUNCTION void usp_wait(int fd)
{
    struct { int fd; short wanted, found; } poll = {fd, USP_POLLOUT, 0};
    USP_NUMBER(long, long, long, long, long long, long) time[2] = {0, 5000000};
    usp_trap(USP_PPOLL, (long)&poll, 1, (long)time, 0);
}

USP_FUNCTION usp_word usp_read_file(const char *path, void *to, usp_word most)
{
    long fd = usp_open(path, 0), got = fd < 0 ? 0 : usp_call(USP_READ, fd, (long)to, (long)most, 0);
    if (fd >= 0)
        usp_close(fd);
    return got < 0 ? 0 : (usp_word)got;
}

USP_INLINE usp_word usp_min(usp_word a, usp_word b) { return a < b ? a : b; }
USP_INLINE usp_word usp_max(usp_word a, usp_word b) { return a > b ? a : b; }
USP_INLINE usp_word usp_down(usp_word n, usp_word unit) { return n & ~(unit - 1); }
USP_INLINE usp_word usp_up(usp_word n, usp_word unit) { return usp_down(n + unit - 1, unit); }

USP_FUNCTION usp_word usp_length(const char *text)
{
    const volatile char *end = text; /* or the compiler calls strlen, through the lazy binder */
    while (*end)
        end++;
    return (usp_word)(end - text);
}

USP_FUNCTION int usp_starts(const char *text, const char *start)
{
    while (*start && *text == *start)
        text++, start++;
    return !*start;
}

USP_FUNCTION void usp_copy(void *to, const void *from, usp_word size)
{
    for (usp_word n = 0; n < size; n++)
        ((volatile char *)to)[n] = ((const char *)from)[n];
}

USP_FUNCTION void usp_registers_of(const void *ucontext, usp_word *registers)
{
    const usp_word *saved = USP_CONTEXT((const usp_word *)ucontext);
#ifdef USP_CONTEXT_ORDER
    static const short order[] = {USP_CONTEXT_ORDER};
    for (usp_word n = 0; n < USP_REGISTERS; n++)
        registers[n] = n < sizeof order / sizeof *order && order[n] >= 0 ? saved[order[n]] : 0;
#else
    usp_copy(registers, saved, USP_REGISTERS * sizeof *saved);
#endif
}

/* ---- The work area: static, since a signal's stack is small, and one thread's at a time ---- */

struct usp_range { usp_word start, end; };

struct usp_mapping {
    usp_word start, end, offset;
    usp_word module; /* where its file's ELF header is, or 0 */
    const char *path;
    usp_u32 flags;
};

struct usp_work {
    int owner; /* a thread's id */
    int pipe[2];
    int fd, error;
    usp_u16 checksum;
    usp_word buffered, mapping_count, saved_count, paths_used, auxv_words;
    struct usp_range stacks[2], main_stack;
    usp_word auxv[128];
    struct usp_mapping mappings[UNSPOOL_MAPPINGS]; /* of ELF files and other code, by address */
    struct usp_range saved[UNSPOOL_MAPPINGS];      /* what goes into the core, by address */
    char paths[UNSPOOL_MAPPINGS * 32], line[USP_PAGE + 128];
    unsigned char page[USP_PAGE], output[USP_PAGE];
};

/* Defines a function that gives the one zeroed `type` of this program or shared library.
 *
 * It is a common symbol, of which the linker keeps one, whereas each weak definition would keep its
 * space. Only assembly can declare one in both C and C++, and only in the files that use it.
 * Objects built with different releases of this header may meet, so a new layout needs a new name.
 */
#define USP_SHARED(type, function, symbol) USP_SHARED_BYTES(type, function, symbol, sizeof(type))
#define USP_SHARED_BYTES(type, function, symbol, bytes)                                       \
    extern type function##_storage __asm__(symbol) __attribute__((__visibility__("hidden"))); \
    USP_FUNCTION type *function(void)                                                         \
    {                                                                                         \
        __asm__(".ifndef .L" symbol "_is_declared\n.set .L" symbol "_is_declared, 1\n"        \
                ".comm " symbol ", " USP_CONSTANT ", 16\n.hidden " symbol "\n.endif"          \
                : : "n"(bytes));                                                              \
        return &function##_storage;                                                           \
    }
#if defined(__riscv) || defined(__powerpc__) || defined(__mips__)
#define USP_CONSTANT "%0"
#else
#define USP_CONSTANT "%c0" /* with no $ or # */
#endif

#ifndef USP_IS_RESIZED
USP_SHARED(struct usp_work, usp_work_area, "usp_work_v1")
#else
/* Files may differ in UNSPOOL_MAPPINGS, and link-time optimization joins them before the assembler,
 * where a symbol has one size. So there is a symbol for each power of two. */
#define USP_EACH_SIZE(then) \
    then(15) then(16) then(17) then(18) then(19) then(20) then(21) then(22) \
    then(23) then(24) then(25) then(26) then(27) then(28) then(29) then(30)
#define USP_SIZED(bits) \
    USP_SHARED_BYTES(struct usp_work, usp_work_##bits, "usp_work_v1_" #bits, 1 << bits)
#define USP_IF_IT_FITS(bits) sizeof(struct usp_work) <= 1 << bits ? usp_work_##bits() :
USP_EACH_SIZE(USP_SIZED)
USP_INLINE struct usp_work *usp_work_area(void)
{
    return USP_EACH_SIZE(USP_IF_IT_FITS) NULL;
}
#endif

USP_INLINE int usp_exchange(int *place, int *expected, int value)
{
    return __atomic_compare_exchange_n(place, expected, value, 0, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
}

/* Fails only if this thread holds the lock already, in the code that a signal interrupted. */
USP_FUNCTION int usp_lock(int *owner)
{
    int self = usp_tid(), holder = 0;
    while (!usp_exchange(owner, &holder, self)) {
        if (holder == self)
            return -USP_EBUSY;
        /* A holder that a fork left behind is replaced. */
        if (!usp_has_ended(holder)) {
            usp_wait(-1);
            holder = 0;
        }
    }
    return 0;
}

/* Reads memory through a pipe, so that a bad address is the kernel's error and not a fault. */
USP_FUNCTION int usp_peek(struct usp_work *w, usp_word address, void *to, usp_word size)
{
    long sent = usp_call(USP_WRITE, w->pipe[1], (long)address, (long)size, 0);
    return sent > 0 && usp_call(USP_READ, w->pipe[0], (long)to, sent, 0) == (long)size;
}

USP_FUNCTION usp_word usp_peek_word(struct usp_work *w, usp_word address)
{
    usp_word word = 0;
    return usp_peek(w, address, &word, sizeof word) ? word : 0;
}

USP_FUNCTION void usp_flush(struct usp_work *w)
{
    for (usp_word done = 0; done < w->buffered && !w->error;) {
        long left = (long)(w->buffered - done);
        long sent = usp_call(USP_WRITE, w->fd, (long)(w->output + done), left, 0);
        if (sent > 0)
            done += (usp_word)sent;
        else if (sent == -USP_EAGAIN)
            usp_wait(w->fd);
        else
            w->error = sent ? (int)sent : -USP_EIO;
    }
    w->buffered = 0;
}

/* No `data` stands for zeros. */
USP_FUNCTION void usp_put(struct usp_work *w, const void *data, usp_word size)
{
    for (usp_word n = 0; n < size; n++) {
        w->output[w->buffered++] = data ? ((const unsigned char *)data)[n] : 0;
        if (w->buffered == sizeof w->output)
            usp_flush(w);
    }
}

/* ---- The process's modules and stacks ---- */

struct usp_module { struct usp_elf_header header; usp_word address, bias; };

USP_FUNCTION int usp_segment_of(struct usp_work *w, const struct usp_module *module, usp_word n,
                                struct usp_segment *segment)
{
    usp_word at = module->address + module->header.segments_at + n * sizeof *segment;
    return n < module->header.segments && usp_peek(w, at, segment, sizeof *segment);
}

USP_FUNCTION int usp_module_at(struct usp_work *w, usp_word address, struct usp_module *module)
{
    struct usp_segment segment;
    module->address = address;
    if (!address || !usp_peek(w, address, &module->header, sizeof module->header)
        || !usp_starts((const char *)module->header.ident, "\177ELF")
        || module->header.segment_size != sizeof segment)
        return 0;
    for (usp_word n = 0; usp_segment_of(w, module, n, &segment); n++)
        if (segment.type == USP_PT_LOAD) {
            module->bias = address - (segment.address - segment.offset);
            return 1;
        }
    return 0;
}

/* Keeps the part of `whole` below `end`, and leaves it the rest. */
USP_FUNCTION void usp_keep(struct usp_work *w, struct usp_mapping *whole, usp_word end,
                           usp_u32 flags)
{
    if (end <= whole->start)
        return;
    if (w->mapping_count < UNSPOOL_MAPPINGS) {
        struct usp_mapping *part = &w->mappings[w->mapping_count++];
        usp_copy(part, whole, sizeof *part);
        part->end = end;
        part->flags |= flags;
    }
    whole->offset += end - whole->start;
    whole->start = end;
}

/* qemu-user shows code and the read-only data around it as one mapping that is not executable. */
USP_FUNCTION void usp_keep_by_segment(struct usp_work *w, struct usp_mapping *m)
{
    struct usp_module module;
    struct usp_segment s;
    if (m->flags == USP_R && usp_module_at(w, m->module, &module))
        for (usp_word n = 0; usp_segment_of(w, &module, n, &s); n++) {
            usp_word start = module.bias + s.address;
            if (s.type == USP_PT_LOAD && (s.flags & (USP_X | USP_W)) == USP_X && start < m->end
                && start - s.offset == m->start - m->offset) {
                usp_keep(w, m, usp_down(start, USP_PAGE), 0);
                usp_keep(w, m, usp_min(usp_up(start + s.file_size, USP_PAGE), m->end), USP_X);
            }
        }
    usp_keep(w, m, m->end, 0);
}

/* A linker may map a file's first page several times. Only the first is the module's start. */
USP_FUNCTION int usp_continues(struct usp_work *w, const struct usp_mapping *last,
                               const struct usp_mapping *m)
{
    struct usp_module module;
    struct usp_segment s;
    if (!usp_starts(m->path, last->path) || m->path[usp_length(last->path)])
        return 0;
    if (m->offset)
        return 1;
    if (usp_module_at(w, last->module, &module))
        for (usp_word n = 0; usp_segment_of(w, &module, n, &s); n++)
            if (s.type == USP_PT_LOAD && module.bias + s.address - s.offset == m->start)
                return 1;
    return 0;
}

/* To read a device's memory can do something. */
USP_FUNCTION int usp_is_plain_file(const char *path)
{
    return *path == '/' && !usp_starts(path, "/sys/")
           && (!usp_starts(path, "/dev/") || usp_starts(path, "/dev/shm/"));
}

/* Moves the path out of the line that is being read. Fails if there is no room. */
USP_FUNCTION int usp_keep_path(struct usp_work *w, struct usp_mapping *m)
{
    usp_word size = usp_length(m->path) + 1;
    if (size > sizeof w->paths - w->paths_used)
        return 0;
    usp_copy(w->paths + w->paths_used, m->path, size);
    m->path = w->paths + w->paths_used;
    w->paths_used += size;
    return 1;
}

USP_FUNCTION void usp_note_mapping(struct usp_work *w, struct usp_mapping *m)
{
    const struct usp_mapping *last = &w->mappings[w->mapping_count ? w->mapping_count - 1 : 0];
    struct usp_module module;
    if (w->mapping_count && last->module && usp_continues(w, last, m)) {
        m->module = last->module;
        m->path = last->path;
    } else {
        if ((usp_is_plain_file(m->path) || usp_starts(m->path, "[vdso]")) && !m->offset
            && m->flags & USP_R && usp_module_at(w, m->start, &module))
            m->module = m->start;
        if (!(m->module || m->flags & USP_X) || !usp_keep_path(w, m))
            return;
    }
    usp_keep_by_segment(w, m);
}

/* A stack starts as its pointer with no end. After an overflow, that lies below its mapping, and a
 * large frame may have taken it past a library's data. */
USP_FUNCTION void usp_note_stack(struct usp_work *w, const struct usp_mapping *m)
{
    enum { RED_ZONE = 512, LARGEST_FRAME = 16 << 20 };
    if (usp_starts(m->path, "[stack]")) {
        w->main_stack.start = m->start;
        w->main_stack.end = m->end;
    }
    for (struct usp_range *stack = w->stacks; stack < w->stacks + 2; stack++) {
        usp_word sp = stack->start;
        int is_near = sp >= m->start || (m->start - sp < LARGEST_FRAME && *m->path != '/');
        if (sp && !stack->end && sp < m->end && is_near) {
            usp_word start = usp_down(sp - usp_min(sp, RED_ZONE), 16);
            /* In a core, a segment that starts at a page is taken for a mapping of its own. */
            stack->start = usp_max(start && start % USP_PAGE == 0 ? start - 16 : start, m->start);
            stack->end = m->end;
        }
    }
}

/* Reads a number and the character after it. */
USP_FUNCTION usp_word usp_parse_hex(const char **text)
{
    for (usp_word value = 0;; ++*text) {
        char c = **text;
        if (!(c >= '0' && c <= '9') && !(c >= 'a' && c <= 'f')) {
            *text += c != 0;
            return value;
        }
        value = value << 4 | (usp_word)(c <= '9' ? c - '0' : c - 'a' + 10);
    }
}

typedef void usp_visitor(struct usp_work *w, struct usp_mapping *m, void *context);

/* START-END rwxp OFFSET MAJOR:MINOR INODE PATH */
USP_FUNCTION void usp_parse_mapping(struct usp_work *w, usp_visitor *visit, void *context)
{
    const char *text = w->line;
    struct usp_mapping m;
    m.start = usp_parse_hex(&text);
    m.end = usp_parse_hex(&text);
    for (m.flags = 0; *text && *text++ != ' ';)
        m.flags |= text[-1] == 'r' ? USP_R : text[-1] == 'w' ? USP_W : text[-1] == 'x' ? USP_X : 0;
    m.offset = usp_parse_hex(&text);
    for (int field = 0; field < 3; field++)
        usp_parse_hex(&text);
    while (*text == ' ')
        text++;
    m.path = text;
    m.module = 0;
    visit(w, &m, context);
}

/* Fails if there is no /proc. */
USP_FUNCTION int usp_read_mappings(struct usp_work *w, usp_visitor *visit, void *context)
{
    long fd = usp_open("/proc/self/maps", 0), got;
    usp_word length = 0;
    if (fd < 0)
        return 0;
    while ((got = usp_call(USP_READ, fd, (long)w->page, sizeof w->page, 0)) > 0)
        for (long n = 0; n < got; n++)
            if (w->page[n] == '\n') {
                w->line[length] = 0;
                length = 0;
                usp_parse_mapping(w, visit, context);
            } else if (length < sizeof w->line - 1) {
                w->line[length++] = (char)w->page[n];
            }
    usp_close(fd);
    return !got;
}

USP_FUNCTION void usp_note_code_or_stack(struct usp_work *w, struct usp_mapping *m, void *unused)
{
    (void)unused;
    if (m->flags & USP_W)
        usp_note_stack(w, m);
    if (m->flags)
        usp_note_mapping(w, m);
}

extern const char usp_own_header[] __asm__("__ehdr_start")
    __attribute__((__weak__, __visibility__("hidden")));

/* With no /proc, the one module that can be found is this code's own, and its path is unknown. */
USP_FUNCTION void usp_keep_own_module(struct usp_work *w)
{
    struct usp_module module;
    struct usp_segment s;
    if (usp_module_at(w, (usp_word)usp_own_header, &module))
        for (usp_word n = 0; usp_segment_of(w, &module, n, &s); n++) {
            usp_word start = module.bias + s.address;
            struct usp_mapping m = {usp_down(start, USP_PAGE), 0, usp_down(s.offset, USP_PAGE),
                                    module.address, "/[program]", s.flags};
            if (s.type == USP_PT_LOAD)
                usp_keep(w, &m, usp_up(start + s.file_size, USP_PAGE), 0);
        }
}

/* A process that has changed its user may not read its own. The lowest module is the program. */
USP_FUNCTION void usp_read_auxv(struct usp_work *w)
{
    struct usp_module program;
    w->auxv_words = usp_read_file("/proc/self/auxv", w->auxv, sizeof w->auxv) / USP_WORD;
    if (!w->auxv_words && w->mapping_count && usp_module_at(w, w->mappings->module, &program)) {
        usp_word made[] = {USP_AT_PHDR,  program.address + program.header.segments_at,
                           USP_AT_PHENT, program.header.segment_size,
                           USP_AT_PHNUM, program.header.segments,
                           USP_AT_ENTRY, program.bias + program.header.entry,
                           0,            0};
        usp_copy(w->auxv, made, sizeof made);
        w->auxv_words = sizeof made / sizeof *made;
    }
}

USP_FUNCTION const struct usp_mapping *usp_code_at(const struct usp_work *w, usp_word address)
{
    for (const struct usp_mapping *m = w->mappings; m < w->mappings + w->mapping_count; m++)
        if (m->flags & USP_X && address >= m->start && address < m->end)
            return m;
    return NULL;
}

/* Takes the work area and fills it in. Unless it fails, usp_end must follow. */
USP_FUNCTION int usp_begin(struct usp_work *w, int fd, usp_word sp, usp_word other_sp)
{
    int error = usp_lock(&w->owner);
    if (error)
        return error;
    error = (int)usp_trap(USP_PIPE2, (long)w->pipe, (long)USP_O_CLOEXEC | USP_O_NONBLOCK, 0, 0);
    if (error) {
        __atomic_store_n(&w->owner, 0, __ATOMIC_SEQ_CST);
        return error;
    }
    w->fd = fd;
    w->error = fd == w->pipe[0] || fd == w->pipe[1] ? -USP_EBADF : 0; /* it was not open */
    w->buffered = w->mapping_count = w->saved_count = w->paths_used = 0;
    w->stacks[0].start = sp;
    w->stacks[1].start = other_sp;
    w->stacks[0].end = w->stacks[1].end = w->main_stack.start = w->main_stack.end = 0;
    usp_read_mappings(w, usp_note_code_or_stack, NULL);
    if (!w->mapping_count) {
        usp_keep_own_module(w);
        w->stacks[0].end = ~0ul; /* as far as it can be read */
    }
    usp_read_auxv(w);
    return 0;
}

USP_FUNCTION int usp_end(struct usp_work *w)
{
    int error;
    usp_flush(w);
    error = w->error;
    usp_close(w->pipe[0]);
    usp_close(w->pipe[1]);
    __atomic_store_n(&w->owner, 0, __ATOMIC_SEQ_CST);
    return error;
}

/* ---- Choosing the memory of a core ---- */

/* Adds as much from `start` on as can be read. */
USP_FUNCTION void usp_save(struct usp_work *w, usp_word start, usp_word size)
{
    usp_word end = start, first = 0, last, count = w->saved_count;
    char byte;
    while (end - start < size && usp_peek(w, end, &byte, 1))
        end += usp_min(USP_PAGE - end % USP_PAGE, size - (end - start));
    if (end == start || count == UNSPOOL_MAPPINGS)
        return;
    while (first < count && w->saved[first].end < start)
        first++;
    for (last = first; last < count && w->saved[last].start <= end; last++) {
        start = usp_min(start, w->saved[last].start);
        end = usp_max(end, w->saved[last].end);
    }
    if (last == first)
        for (usp_word n = count; n > first; n--)
            usp_copy(&w->saved[n], &w->saved[n - 1], sizeof *w->saved);
    else
        usp_copy(w->saved + first + 1, w->saved + last, (count - last) * sizeof *w->saved);
    w->saved[first].start = start;
    w->saved[first].end = end;
    w->saved_count = count + 1 - (last - first);
}

USP_FUNCTION void usp_save_stack(struct usp_work *w, const struct usp_range *stack)
{
    if (stack->end)
        usp_save(w, stack->start, usp_min(stack->end - stack->start, UNSPOOL_CORE_STACK_BYTES));
}

/* gdb finds libraries by the loader's r_debug and its list of link_maps. */
USP_FUNCTION void usp_save_libraries(struct usp_work *w, usp_word debug)
{
    usp_word link = usp_peek_word(w, debug + USP_WORD);
    usp_save(w, debug, 6 * USP_WORD);
    for (int n = 0; link && n < UNSPOOL_MAPPINGS; n++) {
        usp_word name = usp_peek_word(w, link + USP_WORD), size = 0;
        char c = 1;
        while (c && size < USP_PAGE && usp_peek(w, name + size, &c, 1))
            size++;
        usp_save(w, name, size + USP_WORD); /* it reads whole words */
        usp_save(w, link, 5 * USP_WORD);
        link = usp_peek_word(w, link + 3 * USP_WORD);
    }
}

/* Gives the address of the word that an entry of the dynamic section keeps for r_debug, or 0.
 * MIPS cannot write to that section, so there an entry only says where the word is. */
USP_FUNCTION usp_word usp_debug_slot(struct usp_work *w, usp_word entry)
{
    usp_word tag = usp_peek_word(w, entry);
#ifdef __mips__
    enum { RLD_MAP = 0x70000016, RLD_MAP_REL = 0x70000035 };
    if (tag == RLD_MAP || tag == RLD_MAP_REL)
        return usp_peek_word(w, entry + USP_WORD) + (tag == RLD_MAP_REL ? entry : 0);
#endif
    return tag == USP_DT_DEBUG ? entry + USP_WORD : 0;
}

USP_FUNCTION void usp_save_module(struct usp_work *w, const struct usp_module *module)
{
    struct usp_segment s;
    usp_save(w, module->address, USP_PAGE);
    for (usp_word n = 0; usp_segment_of(w, module, n, &s); n++) {
        usp_word start = module->bias + s.address, size = usp_min(s.memory_size, USP_PAGE), slot;
        if (s.type == USP_PT_NOTE)
            usp_save(w, start, size);
        for (usp_word at = start; s.type == USP_PT_DYNAMIC && at < start + size; at += 2 * USP_WORD)
            if ((slot = usp_debug_slot(w, at))) {
                usp_save(w, start, size);
                usp_save(w, slot, USP_WORD);
                usp_save_libraries(w, usp_peek_word(w, slot));
            }
    }
}

USP_FUNCTION void usp_save_code(struct usp_work *w, usp_word pc)
{
    enum { LARGEST_VDSO = 256 << 10, AROUND_PC = 256 };
    const struct usp_mapping *running = usp_code_at(w, pc);
    struct usp_module module;
    for (const struct usp_mapping *m = w->mappings; m < w->mappings + w->mapping_count; m++) {
        usp_word size = m->end - m->start;
        if (*m->path != '/' && m->flags == (USP_R | USP_X) && size <= LARGEST_VDSO)
            usp_save(w, m->start, size); /* or a page of signal trampolines */
        else if (m->start == m->module && usp_module_at(w, m->start, &module))
            usp_save_module(w, &module);
    }
    if (running && !running->module) { /* no file has this code */
        usp_word start = pc - usp_min(pc - running->start, AROUND_PC);
        usp_save(w, start, usp_min(running->end - start, 2 * AROUND_PC));
    }
}

/* The stack pointer from before the thread moved to its alternate stack, or 0. That signal's
 * ucontext_t is the one nearest the top, and is known by its description of this stack. */
USP_FUNCTION __attribute__((__no_sanitize_address__)) usp_word
usp_interrupted_sp(const struct usp_signal_stack *stack, usp_word sp)
{
    const usp_word stack_at = USP_UC_STACK, shortest = 64; /* words of a ucontext_t */
    const usp_word size_at = stack_at + offsetof(struct usp_signal_stack, size) / USP_WORD;
    usp_word registers[USP_REGISTERS], top = usp_down(stack->start + stack->size, USP_WORD);
    for (usp_word at = top - shortest * USP_WORD; at >= sp; at -= USP_WORD) {
        const usp_word *context = (const usp_word *)at;
        if (context[stack_at] == stack->start && context[size_at] == stack->size && !context[1]
            && (usp_word)USP_CONTEXT(context) - at < top - at) {
            usp_registers_of(context, registers);
            return registers[USP_SP];
        }
    }
    return 0;
}

/* ---- What tells the cause of a crash ----
 *
 * A piece of the heap is saved only if it has the shape that a runtime gives to its last words.
 * The agent's core_messages.c has the same rules, and unspool's diagnosis package reads the pieces.
 */

enum { USP_PLACES = 2, USP_DEVICES = 16 };
enum { USP_LONGEST_TEXT = 4097 }; /* one byte more than unspool shows, so that it marks the cut */
enum { USP_MOST_CLUES = 8 << 10 }; /* bytes */

struct usp_clues {
    usp_word places[USP_PLACES]; /* of the fault, and of an interrupted stack; or 0 */
    /* From the mapping below each place to the one above it. The core lists all that lie there. */
    struct usp_range around[USP_PLACES];
    struct usp_range devices[USP_DEVICES]; /* the last takes in all that follow it */
    usp_word device_count, saved_bytes;
};

USP_FUNCTION void usp_survey(struct usp_work *w, struct usp_mapping *m, void *context)
{
    struct usp_clues *clues = (struct usp_clues *)context;
    (void)w;
    for (int n = 0; n < USP_PLACES; n++)
        if (m->end <= clues->places[n])
            clues->around[n].start = m->start;
        else if (m->start > clues->places[n])
            clues->around[n].end = usp_min(clues->around[n].end, m->end);
    if (*m->path && *m->path != '[' && !usp_is_plain_file(m->path)) {
        if (clues->device_count < USP_DEVICES)
            clues->devices[clues->device_count++].start = m->start;
        clues->devices[clues->device_count - 1].end = m->end;
    }
}

/* Puts a mapping in its place in the list, unless it is there. Fails if there is no room. */
USP_FUNCTION int usp_list(struct usp_work *w, struct usp_mapping *m)
{
    usp_word at = 0;
    while (at < w->mapping_count && w->mappings[at].end <= m->start)
        at++;
    if (at < w->mapping_count && w->mappings[at].start < m->end)
        return 1;
    if (w->mapping_count == UNSPOOL_MAPPINGS || !usp_keep_path(w, m))
        return 0;
    for (usp_word n = w->mapping_count++; n > at; n--)
        usp_copy(&w->mappings[n], &w->mappings[n - 1], sizeof *m);
    usp_copy(&w->mappings[at], m, sizeof *m);
    return 1;
}

USP_FUNCTION void usp_list_if_near(struct usp_work *w, struct usp_mapping *m, void *context)
{
    struct usp_range *around = ((struct usp_clues *)context)->around;
    for (int n = 0; n < USP_PLACES; n++)
        if (m->start < around[n].end && m->end > around[n].start && !usp_list(w, m))
            around[n].end = 0;
}

/* Reads at what may be no pointer at all, or one to a device's registers. */
USP_FUNCTION int usp_peek_data(struct usp_work *w, const struct usp_clues *clues, usp_word address,
                               void *to, usp_word size)
{
    for (usp_word n = 0; n < clues->device_count; n++)
        if (address < clues->devices[n].end && address + size > clues->devices[n].start)
            return 0;
    return address >= USP_PAGE && usp_peek(w, address, to, size);
}

/* All or none, since a part of a message would pass for the whole. Files have the constants. */
USP_FUNCTION void usp_save_clue(struct usp_work *w, struct usp_clues *clues, usp_word start,
                                usp_word size)
{
    for (const struct usp_mapping *m = w->mappings; m < w->mappings + w->mapping_count; m++)
        if (start < m->end && start + size > m->start && !(m->flags & USP_W))
            return;
    if (size <= USP_MOST_CLUES - clues->saved_bytes) {
        clues->saved_bytes += size;
        usp_save(w, start, size);
    }
}

/* With its NUL. */
USP_FUNCTION usp_word usp_text_size(struct usp_work *w, const struct usp_clues *clues,
                                    usp_word text)
{
    usp_word size = 0;
    char c = 1;
    while (c && size < USP_LONGEST_TEXT && usp_peek_data(w, clues, text + size, &c, 1))
        size++;
    return size;
}

USP_FUNCTION int usp_is_saved(const struct usp_work *w, usp_word address)
{
    for (const struct usp_range *s = w->saved; s < w->saved + w->saved_count; s++)
        if (address >= s->start && address < s->end)
            return 1;
    return 0;
}

/* glibc's __abort_msg points at pages of their own, which hold their size and then the text. */
USP_FUNCTION void usp_save_if_abort_message(struct usp_work *w, struct usp_clues *clues,
                                            usp_word variable, usp_word pages)
{
    enum { LARGEST = 1 << 20, SHORTEST_TEXT = 8 };
    usp_u32 size = 0;
    usp_word length;
    if (pages % USP_PAGE || variable - (usp_word)w < sizeof *w
        || !usp_peek_data(w, clues, pages, &size, sizeof size) || !size || size > LARGEST
        || size % USP_PAGE)
        return;
    if ((length = usp_text_size(w, clues, pages + sizeof size)) > SHORTEST_TEXT) {
        usp_save_clue(w, clues, variable, USP_WORD);
        usp_save_clue(w, clues, pages, sizeof size + length);
    }
}

/* That variable is private to glibc, so each word of its data is tried. A static program has it
 * before or after its own arrays, which may be of any size. */
USP_FUNCTION void usp_save_abort_message(struct usp_work *w, struct usp_clues *clues, usp_word pc)
{
    enum { AT_EACH_END = 512 << 10 };
    const struct usp_mapping *code = usp_code_at(w, pc);
    struct usp_module module;
    struct usp_segment s;
    if (!code || !usp_module_at(w, code->module, &module))
        return;
    for (usp_word n = 0; usp_segment_of(w, &module, n, &s); n++) {
        usp_word start = usp_down(module.bias + s.address, USP_PAGE), word;
        usp_word end = usp_up(module.bias + s.address + s.memory_size, USP_PAGE);
        if (s.type != USP_PT_LOAD || !(s.flags & USP_W))
            continue;
        for (usp_word page = start; page < end; page += USP_PAGE) {
            if (page - start == AT_EACH_END)
                page = usp_max(page, end - AT_EACH_END);
            if (!usp_peek_data(w, clues, page, w->page, USP_PAGE))
                continue;
            for (usp_word at = 0; at < USP_PAGE; at += USP_WORD) {
                usp_copy(&word, w->page + at, sizeof word);
                usp_save_if_abort_message(w, clues, page + at, word);
            }
        }
    }
}

/* A thrown C++ object follows the runtime's headers, which hold a mark. Gives the address of a mark
 * near `pointer`, or 0. Outside ARM it is a number, so its bytes may be reversed. */
USP_FUNCTION usp_word usp_exception_near(struct usp_work *w, const struct usp_clues *clues,
                                         usp_word pointer)
{
    enum { REACH = 128 };
    const char *bytes = (const char *)w->page;
    if (pointer % 4 || !usp_peek_data(w, clues, pointer - REACH, w->page, 2 * REACH))
        return 0;
    for (usp_word at = 0; at + 8 <= 2 * REACH; at += 4)
        if ((usp_starts(bytes + at, "GNUCC++") || usp_starts(bytes + at, "CLNGC++")
             || usp_starts(bytes + at + 1, "++CCUNG") || usp_starts(bytes + at + 1, "++CGNLC"))
            && !usp_is_saved(w, pointer - REACH + at))
            return pointer - REACH + at;
    return 0;
}

/* Saves the headers, the start of the object, and each string that this points at, as what() may
 * give any. From rethrow_exception there are only headers, and a word of them has the object. */
USP_FUNCTION void usp_save_exception(struct usp_work *w, struct usp_clues *clues, usp_word mark)
{
    enum { ALIGNED = USP_NUMBER(16, 16, 16, 16, 16, USP_BY_WIDTH(8, 16)) }; /* of the headers */
    enum { BEFORE = USP_MACHINE == 40 ? 40 : ALIGNED + USP_BY_WIDTH(48, 80) }; /* the mark */
    enum { HEADERS = BEFORE + (USP_MACHINE == 40 ? 88 : ALIGNED + 16), MOST = HEADERS + 128 };
    while (mark) {
        usp_word start = mark - BEFORE, other = 0;
        /* Before a block, glibc's malloc has its size with that word, and three flags. */
        usp_word size = usp_down(usp_peek_word(w, start - USP_WORD), 8) - USP_WORD;
        char first = 0, last = 0;
        size = size >= HEADERS && size < MOST ? size : (usp_word)MOST;
        usp_save_clue(w, clues, start, size);
        if (!usp_is_saved(w, mark) || !usp_peek(w, mark, &first, 1)
            || !usp_peek(w, mark + 7, &last, 1))
            return;
        if (first == 1 || last == 1)
            for (usp_word at = start; at < mark && !other; at += USP_WORD)
                other = usp_exception_near(w, clues, usp_peek_word(w, at));
        else
            for (usp_word at = start + HEADERS; at < start + size; at += USP_WORD) {
                usp_word text = usp_peek_word(w, at);
                usp_save_clue(w, clues, text, usp_text_size(w, clues, text));
            }
        mark = other;
    }
}

/* Rust has a panic's text in a String on the stack, beside a pointer to its format, which is
 * there too. Of its three words the length is last, and the capacity is less than any address. */
USP_FUNCTION void usp_save_if_panic(struct usp_work *w, struct usp_clues *clues, usp_word at)
{
    enum { LONGEST = 1 << 20 };
    usp_word words[5] = {0, 0, 0, 0, 0}, text, capacity, length;
    if (!usp_peek(w, at, words, sizeof words))
        return;
    text = usp_max(words[1], words[2]);
    capacity = usp_min(words[1], words[2]);
    length = usp_min(words[3], USP_LONGEST_TEXT);
    if ((words[0] - at < USP_PAGE || words[4] - at < USP_PAGE) && length && words[3] <= capacity
        && capacity < LONGEST && usp_text_size(w, clues, text) >= length)
        usp_save_clue(w, clues, text, length);
}

/* The functions that end a program for an exception or a panic are its innermost. */
USP_FUNCTION void usp_search_frames(struct usp_work *w, struct usp_clues *clues,
                                    const struct usp_range *stack, usp_word sp)
{
    enum { SEARCHED = 16 << 10, SEARCHED_FOR_RUST = 4 << 10 };
    for (usp_word at = usp_down(sp, USP_WORD); at < stack->end && at < sp + SEARCHED;
         at += USP_WORD) {
        usp_save_exception(w, clues, usp_exception_near(w, clues, usp_peek_word(w, at)));
        if (at < sp + SEARCHED_FOR_RUST)
            usp_save_if_panic(w, clues, at);
    }
}

/* `other_sp` is that of the stack which an earlier signal has interrupted, or 0. */
USP_FUNCTION void usp_save_cause(struct usp_work *w, struct usp_clues *clues, const void *siginfo,
                                 const usp_word *registers, usp_word other_sp)
{
    enum { ILLEGAL = 4, TRAP, ABORT, BY_KERNEL = 0x80 };
    struct usp_siginfo signal = {0, 0, 0, 0};
    usp_word sp = registers[USP_SP];
    int is_surveyed;
    usp_copy(&signal, siginfo, sizeof signal);
    /* x86_64 tells no address that is not canonical. All of those lie in one gap. */
    clues->places[0] = signal.code == BY_KERNEL ? ~0ul >> 1 : signal.code > 0 ? signal.address : 0;
    clues->places[1] = other_sp;
    clues->device_count = clues->saved_bytes = 0;
    for (int n = 0; n < USP_PLACES; n++)
        clues->around[n].end = clues->places[n] ? ~0ul : 0;
    is_surveyed = usp_read_mappings(w, usp_survey, clues);
    if (is_surveyed && signal.number >= ILLEGAL && signal.number <= ABORT) {
        usp_save_abort_message(w, clues, registers[USP_PC]);
#ifdef __i386__ /* libc calls the loader's system call, or the vDSO's, which pushes three words */
        usp_save_abort_message(w, clues, usp_peek_word(w, sp));
        usp_save_abort_message(w, clues, usp_peek_word(w, sp + 3 * USP_WORD));
#endif
        for (int n = 0; n < USP_REGISTERS; n++)
            usp_save_exception(w, clues, usp_exception_near(w, clues, registers[n]));
        usp_search_frames(w, clues, &w->stacks[0], sp);
        usp_search_frames(w, clues, &w->stacks[1], other_sp);
    }
    if (!is_surveyed || !usp_read_mappings(w, usp_list_if_near, clues))
        clues->around[0].end = clues->around[1].end = 0;
}

/* ---- Writing a core ---- */

enum { USP_PRSTATUS = 1, USP_PRPSINFO = 3, USP_AUXV = 6, USP_ARM_PAC_MASK = 0x406 }; /* notes */
enum { USP_SIGINFO = 0x53494749, USP_FILE = 0x46494c45 };
enum { USP_LISTED = 0x4c495354 }; /* our own: ranges of addresses in which no mapping is left out */
enum usp_pass { USP_COUNT, USP_HEADERS, USP_CONTENTS };
struct usp_layout { enum usp_pass pass; usp_word segments, offset; };

USP_FUNCTION void usp_put_segment(struct usp_work *w, struct usp_layout *layout, usp_u32 type,
                                  usp_u32 flags, usp_word start, usp_word held, usp_word size)
{
    struct usp_segment s;
    s.type = type;
    s.flags = flags;
    s.offset = layout->offset;
    s.address = start;
    s.physical = 0;
    s.file_size = held;
    s.memory_size = size;
    s.align = type == USP_PT_NOTE ? 4 : 1;
    layout->segments++;
    layout->offset += held;
    if (layout->pass == USP_HEADERS)
        usp_put(w, &s, sizeof s);
    while (layout->pass == USP_CONTENTS && held && !w->error) {
        usp_word piece = usp_min(held, USP_PAGE - start % USP_PAGE);
        usp_put(w, usp_peek(w, start, w->page, piece) ? w->page : NULL, piece);
        start += piece;
        held -= piece;
    }
}

/* Merges the mappings and the saved ranges into PT_LOADs, each holding only its first bytes. */
USP_FUNCTION void usp_put_loads(struct usp_work *w, struct usp_layout *layout)
{
    const struct usp_mapping *m = w->mappings, *no_mapping = m + w->mapping_count;
    const struct usp_range *s = w->saved, *no_range = s + w->saved_count;
    for (usp_word at = 0; m < no_mapping || s < no_range;) {
        usp_word mapping = m < no_mapping ? usp_max(m->start, at) : ~0ul;
        usp_word range = s < no_range ? usp_max(s->start, at) : ~0ul;
        usp_word start = usp_min(mapping, range), end = mapping == start ? m->end : mapping;
        usp_word held = range == start ? usp_min(s->end, end) - start : 0;
        usp_u32 flags = USP_R | USP_W;
        if (held && s->end <= end)
            s++;
        at = start + held;
        if (mapping == start) {
            at = s < no_range ? usp_min(usp_max(s->start, at), end) : end;
            flags = m->flags;
        }
        usp_put_segment(w, layout, USP_PT_LOAD, flags, start, held, at - start);
        while (m < no_mapping && m->end <= at)
            m++;
    }
}

/* Starts a note, or with no `w` only measures it. */
USP_FUNCTION usp_word usp_put_note(struct usp_work *w, const char *owner, usp_u32 type,
                                   const void *body, usp_word size)
{
    usp_u32 header[3] = {(usp_u32)usp_length(owner) + 1, (usp_u32)size, type};
    if (w) {
        usp_put(w, header, sizeof header);
        usp_put(w, owner, header[0]);
        usp_put(w, NULL, 8 - header[0]);
        usp_put(w, body, body ? size : 0);
    }
    return sizeof header + 8 + usp_up(size, 4);
}

USP_FUNCTION usp_word usp_put_files(struct usp_work *out, const struct usp_work *w)
{
    const struct usp_mapping *m, *end = w->mappings + w->mapping_count;
    usp_word head[2] = {0, USP_PAGE}, size = sizeof head, total;
    for (m = w->mappings; m < end; m++)
        if (*m->path == '/') {
            head[0]++;
            size += 3 * USP_WORD + usp_length(m->path) + 1;
        }
    total = usp_put_note(out, "CORE", USP_FILE, NULL, size);
    if (out) {
        usp_put(out, head, sizeof head);
        for (m = w->mappings; m < end; m++) {
            usp_word place[3] = {m->start, m->end, m->offset / USP_PAGE};
            usp_put(out, place, *m->path == '/' ? sizeof place : 0);
        }
        for (m = w->mappings; m < end; m++)
            usp_put(out, m->path, *m->path == '/' ? usp_length(m->path) + 1 : 0);
        usp_put(out, NULL, usp_up(size, 4) - size);
    }
    return total;
}

struct usp_notes {
    struct {
        int number, code, error;
        short signal;
        usp_word pending, held;
        int tid, relatives[3];
        usp_word times[8], registers[USP_REGISTERS];
        int has_floats;
    } status;
    struct {
        char state, letter, zombie, nice;
        usp_word flags;
#ifdef USP_SHORT_UIDS
        usp_u16 owner[2];
#else
        usp_u32 owner[2];
#endif
        int pid, relatives[3];
        char name[16], arguments[80];
    } process;
    int siginfo[USP_SIGINFO_BYTES / sizeof(int)];
    struct usp_clues clues;
};

USP_FUNCTION void usp_describe(struct usp_notes *notes, const usp_word *registers,
                               const void *siginfo)
{
    char *arguments = notes->process.arguments;
    usp_word length;
    for (usp_word n = 0; n < sizeof *notes; n++)
        ((volatile char *)notes)[n] = 0;
    if (siginfo)
        usp_copy(notes->siginfo, siginfo, sizeof notes->siginfo);
    notes->status.number = notes->siginfo[0];
    notes->status.signal = (short)notes->siginfo[0];
    notes->status.tid = usp_tid();
    usp_copy(notes->status.registers, registers, sizeof notes->status.registers);
    notes->process.letter = 'R';
    notes->process.pid = usp_pid();
    usp_trap(USP_PRCTL, USP_PR_GET_NAME, (long)notes->process.name, 0, 0);
    length = usp_read_file("/proc/self/cmdline", arguments, sizeof notes->process.arguments - 1);
    for (usp_word n = 0; n + 1 < length; n++)
        arguments[n] = arguments[n] ? arguments[n] : ' ';
}

USP_FUNCTION usp_word usp_put_notes(struct usp_work *out, const struct usp_work *w,
                                    const struct usp_notes *notes)
{
    const struct usp_range *around = notes->clues.around;
    usp_word masks[2] = {USP_SIGNATURE_MASK, USP_SIGNATURE_MASK};
    usp_word size = usp_put_note(out, "CORE", USP_PRSTATUS, &notes->status, sizeof notes->status);
    size += usp_put_note(out, "CORE", USP_PRPSINFO, &notes->process, sizeof notes->process);
    size += usp_put_note(out, "CORE", USP_SIGINFO, notes->siginfo, sizeof notes->siginfo);
    size += usp_put_note(out, "CORE", USP_AUXV, w->auxv, w->auxv_words * USP_WORD);
    size += usp_put_files(out, w);
    if (masks[0])
        size += usp_put_note(out, "LINUX", USP_ARM_PAC_MASK, masks, sizeof masks);
    if (around[0].end || around[1].end)
        size += usp_put_note(out, "UNSPOOL", USP_LISTED, around, sizeof notes->clues.around);
    return size;
}

USP_FUNCTION void usp_put_core(struct usp_work *w, const struct usp_notes *notes)
{
    struct usp_elf_header header = {
        {0x7f, 'E', 'L', 'F', USP_BY_WIDTH(1, 2), USP_BY_ORDER(1, 2), 1}, 4 /* ET_CORE */,
        USP_MACHINE, 1, 0, sizeof header, 0, USP_ELF_FLAGS, sizeof header,
        sizeof(struct usp_segment), 0, 0, 0, 0};
    struct usp_layout layout = {USP_COUNT, 1, 0};
    usp_put_loads(w, &layout);
    header.segments = (usp_u16)layout.segments;
    usp_put(w, &header, sizeof header);
    layout.pass = USP_HEADERS;
    layout.offset = sizeof header + layout.segments * sizeof(struct usp_segment);
    usp_put_segment(w, &layout, USP_PT_NOTE, 0, 0, usp_put_notes(NULL, w, notes), 0);
    usp_put_loads(w, &layout);
    usp_put_notes(w, w, notes);
    layout.pass = USP_CONTENTS;
    usp_put_loads(w, &layout);
}

USP_FUNCTION int usp_write_core(int fd, const usp_word *registers, const void *siginfo)
{
    struct usp_work *w = usp_work_area();
    struct usp_signal_stack alternate = {0, 0, 0};
    struct usp_notes notes;
    usp_word sp = registers[USP_SP], other_sp = 0;
    int error, in_handler;
    usp_trap(USP_SIGALTSTACK, 0, (long)&alternate, 0, 0);
    if ((in_handler = alternate.flags & USP_SS_ONSTACK && sp - alternate.start < alternate.size))
        other_sp = usp_interrupted_sp(&alternate, sp);
    usp_describe(&notes, registers, siginfo);
    if ((error = usp_begin(w, fd, sp, other_sp)))
        return error;
    if (in_handler) {
        w->stacks[0].end = alternate.start + alternate.size;
        usp_save_stack(w, other_sp ? &w->stacks[1] : &w->main_stack);
    }
    usp_save_stack(w, &w->stacks[0]);
    usp_save_code(w, registers[USP_PC]);
    if (siginfo)
        usp_save_cause(w, &notes.clues, siginfo, registers, other_sp);
    usp_put_core(w, &notes);
    return usp_end(w);
}

USP_FUNCTION int unspool_write_signal_core(int fd, const void *siginfo, const void *ucontext)
{
    usp_word registers[USP_REGISTERS];
    usp_registers_of(ucontext, registers);
    return usp_write_core(fd, registers, siginfo);
}

/* ---- Return addresses ---- */

struct usp_trace {
    void **addresses;
    int most, count;
    int complete;   /* the outermost frame was reached */
    usp_word first; /* the return address into the user's function */
};

#if UNSPOOL_USE_UNWINDER
USP_FUNCTION _Unwind_Reason_Code usp_visit(struct _Unwind_Context *context, void *argument)
{
    struct usp_trace *trace = (struct usp_trace *)argument;
    usp_word address = USP_CODE_ADDRESS((usp_word)_Unwind_GetIP(context));
    trace->complete = !address && trace->count;
    if (!address || trace->count == trace->most)
        return _URC_END_OF_STACK;
    if (trace->count || address == trace->first)
        trace->addresses[trace->count++] = (void *)address;
    return _URC_NO_REASON;
}
#endif

#ifdef USP_NO_CHAIN
#define usp_follow_chain(trace, frame) ((void)(frame))
#else
/* Follows frame records for as long as they rise through this stack and return to code. */
USP_FUNCTION void usp_follow_chain(struct usp_trace *trace, usp_word frame)
{
    struct usp_work *w = usp_work_area();
    if (usp_begin(w, -1, frame, 0))
        return;
    for (int n = 0; n < trace->most; n++) {
        usp_word next = usp_peek_word(w, frame + (usp_word)USP_CHAIN_NEXT * USP_WORD);
        usp_word record = USP_RETURN_IS_IN_NEXT_RECORD ? next : frame;
        usp_word pointer = usp_peek_word(w, record + (usp_word)USP_CHAIN_RETURN * USP_WORD);
        usp_word address = USP_CODE_ADDRESS(pointer);
        const struct usp_mapping *code = usp_code_at(w, address - 1);
        if (n ? !code || (!code->module && code->flags & USP_W) : address != trace->first)
            break;
        trace->addresses[n] = (void *)address;
        trace->count = n + 1;
        if (next <= frame || next >= w->stacks[0].end || next % USP_WORD)
            break;
        frame = next;
    }
    usp_end(w);
}
#endif

/* `first` and `frame` are the return address and frame of the function that the user called. */
USP_FUNCTION void usp_collect(struct usp_trace *trace, void *first, void *frame)
{
    trace->first = USP_CODE_ADDRESS((usp_word)first);
#if UNSPOOL_USE_UNWINDER
    _Unwind_Backtrace(usp_visit, trace);
#endif
    if (trace->count < 2 && !trace->complete) {
        trace->addresses[0] = (void *)trace->first;
        trace->count = 1;
        usp_follow_chain(trace, (usp_word)frame);
    }
}

USP_FUNCTION int usp_backtrace(void **addresses, int most)
{
    struct usp_trace trace = {addresses, most, 0, 0, 0};
    if (most > 0)
        usp_collect(&trace, __builtin_return_address(0), __builtin_frame_address(0));
    return trace.count;
}

/* ---- Printing: each line is "@unspool TID ... *CRC", and is written at once ---- */

USP_FUNCTION void usp_print_char(struct usp_work *w, char c)
{
    unsigned crc = w->checksum ^ (unsigned)(unsigned char)c << 8; /* CRC-16/XMODEM */
    for (int bit = 0; bit < 8; bit++)
        crc = crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0);
    w->checksum = (usp_u16)crc;
    usp_put(w, &c, 1);
}

USP_FUNCTION void usp_print(struct usp_work *w, const char *text)
{
    while (*text)
        usp_print_char(w, *text++);
}

USP_FUNCTION void usp_print_number(struct usp_work *w, const char *before, usp_word value,
                                   unsigned base, int least_digits)
{
    char digits[24];
    int count = 0;
    usp_print(w, before);
    for (; value || count < least_digits; value /= base)
        digits[count++] = "0123456789abcdef"[value % base];
    while (count)
        usp_print_char(w, digits[--count]);
}

USP_INLINE void usp_print_address(struct usp_work *w, usp_word address)
{
    usp_print_number(w, " 0x", address, 16, 1);
}

USP_FUNCTION void usp_print_bytes(struct usp_work *w, const unsigned char *bytes, usp_word size)
{
    for (usp_word n = 0; n < size; n++)
        usp_print_number(w, n ? "" : " ", bytes[n], 16, 2);
}

USP_FUNCTION void usp_start_line(struct usp_work *w, const char *kind)
{
    w->checksum = 0;
    usp_print_number(w, "@unspool ", (usp_word)w->owner, 10, 1);
    usp_print(w, kind);
}

USP_FUNCTION void usp_end_line(struct usp_work *w)
{
    usp_print_number(w, " *", w->checksum, 16, 4);
    usp_print(w, "\n");
    usp_flush(w);
}

/* Leaves the build-id in w->page, and gives its length. */
USP_FUNCTION usp_word usp_build_id(struct usp_work *w, usp_word address)
{
    enum { BUILD_ID_NOTE = 3, LONGEST = 64 };
    struct { usp_u32 name_size, size, type; char name[4]; } note;
    struct usp_module module;
    struct usp_segment s;
    if (!usp_module_at(w, address, &module))
        return 0;
    for (usp_word n = 0; usp_segment_of(w, &module, n, &s); n++) {
        usp_word at = module.bias + s.address, end = s.type == USP_PT_NOTE ? at + s.file_size : 0;
        while (at < end && usp_peek(w, at, &note, sizeof note)
               && (note.name_size | note.size) < end - at) {
            at += 12 + usp_up(note.name_size, 4);
            if (note.type == BUILD_ID_NOTE && note.name_size == 4 && usp_starts(note.name, "GNU"))
                return note.size <= LONGEST && usp_peek(w, at, w->page, note.size) ? note.size : 0;
            at += usp_up(note.size, 4);
        }
    }
    return 0;
}

/* OFFSET BUILD-ID PATH, with "-" for what there is not. */
USP_FUNCTION void usp_print_place(struct usp_work *w, const struct usp_mapping *m, usp_word address)
{
    usp_word size = m ? usp_build_id(w, m->module) : 0;
    usp_print_address(w, m ? address - m->start + m->offset : 0);
    usp_print_bytes(w, w->page, size);
    usp_print(w, size ? " " : " - ");
    for (const char *c = m && *m->path ? m->path : "-"; *c; c++)
        if (*c > ' ' && *c < 127 && *c != '%')
            usp_print_char(w, *c);
        else
            usp_print_number(w, "%", (unsigned char)*c, 16, 2);
}

USP_FUNCTION void usp_print_frame(struct usp_work *w, int number, usp_word address, int interrupted)
{
    const struct usp_mapping *m = usp_code_at(w, address - !interrupted);
    usp_start_line(w, "");
    usp_print_number(w, " #", (usp_word)number, 10, 1);
    usp_print(w, interrupted ? " pc" : " ra");
    usp_print_address(w, address);
    usp_print_place(w, m ? m : usp_code_at(w, address), address);
    usp_end_line(w);
}

USP_FUNCTION void usp_print_registers(struct usp_work *w, const usp_word *registers)
{
    enum { PER_LINE = USP_BY_WIDTH(4, 3) };
    int printed = 0;
    for (const char *name = USP_NAMES; *name; registers++, name += *name == ' ') {
        if (*name == '-') {
            name++;
            continue;
        }
        if (printed++ % PER_LINE == 0)
            usp_start_line(w, " reg");
        for (usp_print(w, " "); *name > ' '; name++)
            usp_print_char(w, *name);
        usp_print_number(w, "=", *registers, 16, 1);
        if (printed % PER_LINE == 0 || !*name)
            usp_end_line(w);
    }
}

/* Prints the mapping that `word` points into, unless it has been printed. */
USP_FUNCTION void usp_print_mapping_of(struct usp_work *w, usp_word word)
{
    const struct usp_mapping *m = usp_code_at(w, USP_CODE_ADDRESS(word));
    enum { PRINTED = 8 };
    if (m && !(m->flags & PRINTED)) {
        w->mappings[m - w->mappings].flags |= PRINTED;
        usp_start_line(w, " map");
        usp_print_address(w, m->start);
        usp_print_address(w, m->end);
        usp_print_place(w, m, m->start);
        usp_end_line(w);
    }
}

/* What the workstation needs to unwind. It stops short of the arguments and the environment. */
USP_FUNCTION void usp_print_state(struct usp_work *w, const usp_word *registers)
{
    enum { BELOW_SP = USP_NUMBER(128, 0, 0, USP_BY_WIDTH(0, 288), 0, 0) }; /* the red zone */
    usp_word words[32 / USP_WORD], end = w->stacks[0].end;
    usp_word at = usp_max(usp_down(registers[USP_SP] - BELOW_SP, sizeof words), w->stacks[0].start);
    if (!UNSPOOL_PRINTED_STACK_BYTES)
        return;
    usp_print_registers(w, registers);
    for (int n = 0; n < USP_REGISTERS; n++)
        usp_print_mapping_of(w, registers[n]);
    for (usp_word n = 0; n + 1 < w->auxv_words; n += 2)
        if (w->auxv[n] == USP_AT_RANDOM && w->auxv[n + 1] > at)
            end = usp_min(end, w->auxv[n + 1]);
    end = usp_min(end, at + usp_min(UNSPOOL_PRINTED_STACK_BYTES, ~at));
    for (; at + sizeof words <= end && usp_peek(w, at, words, sizeof words); at += sizeof words) {
        for (usp_word n = 0; n < sizeof words / sizeof *words; n++)
            usp_print_mapping_of(w, words[n]);
        usp_start_line(w, " mem");
        usp_print_address(w, at);
        usp_print_bytes(w, (const unsigned char *)words, sizeof words);
        usp_end_line(w);
    }
}

/* With no addresses, the one frame is that of the `registers`. */
USP_FUNCTION int usp_print_trace(int fd, void *const *addresses, int count,
                                 const usp_word *registers, const void *siginfo)
{
    struct usp_work *w = usp_work_area();
    struct usp_siginfo signal = {0, 0, 0, 0};
    int error = usp_begin(w, fd, registers ? registers[USP_SP] : 0, 0);
    if (error)
        return error;
    usp_start_line(w, " begin " USP_ARCH);
    if (siginfo) {
        usp_copy(&signal, siginfo, sizeof signal);
        usp_print_number(w, " signal ", (usp_word)signal.number, 10, 1);
        if (signal.code > 0) /* the kernel sent it */
            usp_print_address(w, signal.address);
    }
    usp_end_line(w);
    if (registers)
        usp_print_state(w, registers);
    if (registers && !addresses)
        usp_print_frame(w, 0, registers[USP_PC], 1);
    for (int n = 0; n < count; n++)
        usp_print_frame(w, n, USP_CODE_ADDRESS((usp_word)addresses[n]), 0);
    usp_start_line(w, " end");
    usp_end_line(w);
    return usp_end(w);
}

USP_FUNCTION int unspool_print_addresses(int fd, void *const *return_addresses, int count)
{
    return usp_print_trace(fd, return_addresses, count, NULL, NULL);
}

USP_FUNCTION int unspool_print_signal_backtrace(int fd, const void *siginfo, const void *ucontext)
{
    usp_word registers[USP_REGISTERS];
    usp_registers_of(ucontext, registers);
    return usp_print_trace(fd, NULL, 0, registers, siginfo);
}

USP_FUNCTION int usp_print_backtrace(int fd, const usp_word *registers)
{
    void *addresses[UNSPOOL_PRINTED_FRAMES];
    struct usp_trace trace = {addresses, UNSPOOL_PRINTED_FRAMES, 0, 0, 0};
    usp_collect(&trace, __builtin_return_address(0), __builtin_frame_address(0));
    return usp_print_trace(fd, addresses, trace.count, trace.complete ? NULL : registers, NULL);
}

/* ---- Signal actions ---- */

USP_INLINE int usp_get_action(int signal, struct usp_action *action)
{
    return (int)usp_trap(USP_SIGACTION, signal, 0, (long)action, USP_SIGSET_BYTES);
}

/* Blocks them all, and gives the mask that there was. */
USP_FUNCTION void usp_block_signals(usp_word *mask)
{
    static const usp_word all[] = {~0ul, ~0ul, ~0ul, ~0ul};
    usp_trap(USP_SIGPROCMASK, USP_SIG_SETMASK, (long)all, (long)mask, USP_SIGSET_BYTES);
}

/* Installs `handler` with the mask, SA_NODEFER and SA_RESTART of `model`. */
USP_FUNCTION int usp_handle_like(int signal, usp_handler handler, const struct usp_action *model)
{
    struct usp_action action;
    usp_copy(&action, model, sizeof action);
    action.handler = (usp_word)handler;
    action.flags &= USP_SA_NODEFER | USP_SA_RESTART;
    action.flags |= (unsigned)USP_SA_SIGINFO | USP_SA_ONSTACK;
#ifdef USP_RESTORER
    action.flags |= USP_SA_RESTORER;
    USP_RESTORER(action.rest[0]);
#endif
    return (int)usp_trap(USP_SIGACTION, signal, (long)&action, 0, USP_SIGSET_BYTES);
}

/* No `handler` restores the default. A handler runs with all signals blocked. */
USP_FUNCTION int usp_handle(int signal, usp_handler handler)
{
    static const struct usp_action all_blocked = USP_ACTION(0, USP_SA_RESTART, ~0ul);
    return usp_handle_like(signal, handler, &all_blocked);
}

/* ---- Alternate stacks ----
 *
 * Nothing here runs when a thread ends, so its stack serves to its last instruction. Stacks are
 * kept in a list that only grows. One is used again once the kernel no longer knows its thread.
 */

enum { USP_STACK_BYTES = 64 << 10, USP_GUARD_BYTES = 64 << 10 }; /* whole pages everywhere */
enum { USP_FREE = 0, USP_RESERVED = -1 };

/* It lies at the top of the stack that it describes. */
struct usp_stack {
    struct usp_stack *next;
    int tid, pid;             /* of its thread; or `tid` is USP_FREE or USP_RESERVED */
    void *(*routine)(void *); /* what a new thread is to run */
    void *argument;
};

struct usp_threads {
    struct usp_stack *stacks;
    int stack_count, next_sweep; /* the count at which to look for threads that have ended */
    int owner, answers;          /* of unspool_give_alternate_stacks */
    struct usp_action earlier;   /* for SIGURG */
};

USP_SHARED(struct usp_threads, usp_thread_state, "usp_threads_v1")

USP_FUNCTION int unspool_use_alternate_stack(void *memory, size_t size)
{
    struct usp_signal_stack stack = {(usp_word)memory, 0, 0};
    stack.size = size;
    return (int)usp_trap(USP_SIGALTSTACK, (long)&stack, 0, 0, 0);
}

/* The guard above stops a large frame that has jumped over the guard of a thread's own stack. */
USP_FUNCTION struct usp_stack *usp_map_stack(void)
{
    const long size = USP_STACK_BYTES + 2 * USP_GUARD_BYTES;
#ifdef __i386__
    long arguments[6] = {0, size, 0, USP_MAP_PRIVATE_ANONYMOUS, -1, 0};
    usp_word start = (usp_word)usp_trap(USP_MMAP, (long)arguments, 0, 0, 0);
#else
    usp_word start = (usp_word)usp_trap5(USP_MMAP, 0, size, 0, USP_MAP_PRIVATE_ANONYMOUS, -1);
#endif
    usp_word bottom = start + USP_GUARD_BYTES;
    if (start % USP_PAGE) /* an error */
        return NULL;
    if (!usp_trap(USP_MPROTECT, (long)bottom, USP_STACK_BYTES, USP_PROT_READ_WRITE, 0))
        return (struct usp_stack *)(bottom + USP_STACK_BYTES) - 1;
    usp_trap(USP_MUNMAP, (long)start, size, 0, 0);
    return NULL;
}

/* Frees the stacks of threads that have ended. The next sweep waits until the list is twice what is
 * in use, so a new thread costs a constant number of system calls on average. */
USP_FUNCTION void usp_sweep_stacks(struct usp_threads *threads)
{
    struct usp_stack *stack = __atomic_load_n(&threads->stacks, __ATOMIC_SEQ_CST);
    int pid = usp_pid(), in_use = 0;
    for (; stack; stack = stack->next) {
        int tid = __atomic_load_n(&stack->tid, __ATOMIC_SEQ_CST);
        /* The thread that forked this process has kept its stack, under another id. */
        int is_ours = tid > 0 && __atomic_load_n(&stack->pid, __ATOMIC_SEQ_CST) == pid;
        if (is_ours && usp_has_ended(tid))
            usp_exchange(&stack->tid, &tid, USP_FREE);
        else
            in_use += tid != USP_FREE;
    }
    __atomic_store_n(&threads->next_sweep, 2 * in_use, __ATOMIC_SEQ_CST);
}

USP_FUNCTION struct usp_stack *usp_reserve_free_stack(struct usp_threads *threads)
{
    struct usp_stack *stack = __atomic_load_n(&threads->stacks, __ATOMIC_SEQ_CST);
    for (; stack; stack = stack->next) {
        int tid = __atomic_load_n(&stack->tid, __ATOMIC_RELAXED);
        if (tid == USP_FREE && usp_exchange(&stack->tid, &tid, USP_RESERVED))
            break;
    }
    return stack;
}

/* Takes no lock, so it is safe in a signal handler and after a fork. */
USP_FUNCTION struct usp_stack *usp_reserve_stack(void)
{
    struct usp_threads *threads = usp_thread_state();
    struct usp_stack *stack = usp_reserve_free_stack(threads);
    if (!stack && __atomic_load_n(&threads->stack_count, __ATOMIC_SEQ_CST)
                      >= __atomic_load_n(&threads->next_sweep, __ATOMIC_SEQ_CST)) {
        usp_sweep_stacks(threads);
        stack = usp_reserve_free_stack(threads);
    }
    if (!stack && (stack = usp_map_stack())) {
        stack->tid = USP_RESERVED;
        while (!__atomic_compare_exchange_n(&threads->stacks, &stack->next, stack, 0,
                                            __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {}
        __atomic_add_fetch(&threads->stack_count, 1, __ATOMIC_SEQ_CST);
    }
    return stack;
}

/* Gives this thread an alternate stack unless it has one: `reserved`, or with NULL any. */
USP_FUNCTION int usp_ensure_stack(struct usp_stack *reserved)
{
    struct usp_signal_stack present = {0, 0, 0};
    struct usp_stack *stack = reserved;
    int error = (int)usp_trap(USP_SIGALTSTACK, 0, (long)&present, 0, 0), tid = USP_FREE;
    if (present.flags & USP_SS_DISABLE) {
        if (!stack && !(stack = usp_reserve_stack()))
            return -USP_ENOMEM;
        error = unspool_use_alternate_stack((char *)(stack + 1) - USP_STACK_BYTES,
                                            USP_STACK_BYTES - usp_up(sizeof *stack, 16));
        tid = error ? (int)USP_FREE : usp_tid();
        __atomic_store_n(&stack->pid, usp_pid(), __ATOMIC_SEQ_CST);
    }
    if (stack)
        __atomic_store_n(&stack->tid, tid, __ATOMIC_SEQ_CST);
    return error;
}

USP_FUNCTION void usp_on_stack_request(int signal, void *siginfo, void *ucontext)
{
    struct usp_threads *threads = usp_thread_state();
    usp_word *words = (usp_word *)ucontext;
    struct usp_signal_stack *saved = (struct usp_signal_stack *)(words + USP_UC_STACK);
    if (((const struct usp_siginfo *)siginfo)->code != USP_SI_TKILL) { /* the program's own */
        if (threads->earlier.handler > USP_SIG_IGN)
            ((usp_handler)threads->earlier.handler)(signal, siginfo, ucontext);
    } else if (saved->size || !usp_ensure_stack(NULL)) {
        if (!saved->size) /* the return from a handler restores the stack that is saved here */
            usp_trap(USP_SIGALTSTACK, 0, (long)saved, 0, 0);
        __atomic_add_fetch(&threads->answers, 1, __ATOMIC_SEQ_CST);
    }
}

/* Gives the number of threads that it has signalled. `fd` is /proc/self/task. */
USP_FUNCTION int usp_signal_other_threads(long fd, int signal)
{
    enum { LENGTH_AT = 16, NAME_AT = 19 }; /* in a linux_dirent64 */
    char entries[512] __attribute__((__aligned__(8))) = {0};
    int pid = usp_pid(), self = usp_tid(), count = 0;
    usp_u16 length = 0;
    for (long got; (got = usp_call(USP_GETDENTS64, fd, (long)entries, sizeof entries, 0)) > 0;)
        for (const char *entry = entries; entry < entries + got; entry += length) {
            int tid = 0;
            usp_copy(&length, entry + LENGTH_AT, sizeof length);
            for (const char *digit = entry + NAME_AT; *digit >= '0' && *digit <= '9'; digit++)
                tid = 10 * tid + (*digit - '0');
            if (tid && tid != self)
                count += !usp_trap(USP_TGKILL, pid, tid, signal, 0);
        }
    return count;
}

/* Only a thread itself can set its alternate stack. SIGURG asks it to: debuggers pass that signal
 * on, and by default it is ignored, should it arrive late. */
USP_FUNCTION int unspool_give_alternate_stacks(void)
{
    enum { MOST_WAITS = 100 };
    struct usp_threads *threads = usp_thread_state();
    int error = usp_ensure_stack(NULL), asked = 0, silent = 0;
    long fd;
    if (error || (error = usp_lock(&threads->owner)))
        return error;
    fd = usp_open("/proc/self/task", 0);
    __atomic_store_n(&threads->answers, 0, __ATOMIC_SEQ_CST);
    error = fd < 0 ? (int)fd : usp_get_action(USP_SIGURG, &threads->earlier);
    if (!error && !(error = usp_handle(USP_SIGURG, usp_on_stack_request))) {
        asked = usp_signal_other_threads(fd, USP_SIGURG);
        for (int waits = 0;; waits++) {
            silent = asked - __atomic_load_n(&threads->answers, __ATOMIC_SEQ_CST);
            if (silent <= 0 || waits == MOST_WAITS)
                break;
            usp_wait(-1);
        }
        usp_trap(USP_SIGACTION, USP_SIGURG, (long)&threads->earlier, 0, USP_SIGSET_BYTES);
    }
    if (fd >= 0)
        usp_close(fd);
    __atomic_store_n(&threads->owner, 0, __ATOMIC_SEQ_CST);
    return error ? error : silent > 0 ? silent : 0;
}

#if UNSPOOL_WRAP_PTHREAD_CREATE

typedef int usp_creator(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

/* A static C library has a second name for its pthread_create. A weak reference does not make the
 * linker take that from the archive, but a reference to thrd_create, which calls it, does. */
#ifdef __GLIBC__
extern usp_creator usp_static_creator __asm__("__pthread_create_2_1") __attribute__((__weak__));
#else
extern usp_creator usp_static_creator __asm__("__pthread_create") __attribute__((__weak__));
#endif
extern int usp_thrd_create(pthread_t *, int (*)(void *), void *) __asm__("thrd_create");

/* There, glibc before 2.36 has dlsym give a version with an older pthread_attr_t. */
#if defined(__GLIBC__) && __GLIBC_MINOR__ < 36 && __SIZEOF_LONG__ == 4 \
    && (defined(__i386__) || defined(__powerpc__))
extern void *usp_dlvsym(void *, const char *, const char *) __asm__("dlvsym");
#define USP_FIND_CREATOR(handle) usp_dlvsym(handle, "pthread_create", "GLIBC_2.1")
#else
#define USP_FIND_CREATOR(handle) dlsym(handle, "pthread_create")
#endif

USP_FUNCTION usp_creator *usp_next_creator(void)
{
    static usp_word known;
    usp_word found = __atomic_load_n(&known, __ATOMIC_SEQ_CST);
    __asm__("" : : "r"(usp_thrd_create));
    if (usp_static_creator)
        return usp_static_creator;
    if (!found && !(found = (usp_word)USP_FIND_CREATOR((void *)-1l /* RTLD_NEXT */)))
        found = (usp_word)USP_FIND_CREATOR(NULL); /* the C library comes before this module */
    __atomic_store_n(&known, found, __ATOMIC_SEQ_CST);
    return (usp_creator *)found;
}

USP_FUNCTION void *usp_start_thread(void *reserved)
{
    struct usp_stack *stack = (struct usp_stack *)reserved;
    void *(*routine)(void *) = stack->routine, *argument = stack->argument;
    usp_ensure_stack(stack);
    return routine(argument);
}

USP_FUNCTION int usp_create_thread(pthread_t *usp_thread, const pthread_attr_t *usp_attributes,
                                   void *(*usp_routine)(void *), void *usp_argument)
{
    usp_creator *create = usp_next_creator();
    struct usp_stack *stack;
    int error;
    if (!create)
        return USP_ENOSYS;
    usp_ensure_stack(NULL); /* for the main thread, if another is to install the handler */
    if (!(stack = usp_reserve_stack()))
        return create(usp_thread, usp_attributes, usp_routine, usp_argument);
    stack->routine = usp_routine;
    stack->argument = usp_argument;
    if ((error = create(usp_thread, usp_attributes, usp_start_thread, stack)))
        __atomic_store_n(&stack->tid, (int)USP_FREE, __ATOMIC_SEQ_CST);
    return error;
}

/* It is weak, so that any number of files may have it. As <pthread.h> has declared it, it cannot
 * take USP_INSTRUCTION_SET, and so leaves the work to a function that can. */
__attribute__((__weak__, __visibility__("default"))) int
pthread_create(pthread_t *usp_thread, const pthread_attr_t *usp_attributes,
               void *(*usp_routine)(void *), void *usp_argument)
#if defined(__cplusplus) && defined(__THROWNL)
    __THROWNL
#endif
{
    return usp_create_thread(usp_thread, usp_attributes, usp_routine, usp_argument);
}

#endif

/* ---- The crash handler ----
 *
 * Another handler may replace ours, pass signals on to it, and be replaced by ours in turn. So each
 * replacement is a layer with an entry point of its own, and a signal only ever goes downwards.
 */

enum { USP_SIGNALS = 7, USP_LAYERS = 4 };

struct usp_layer { usp_handler entry; struct usp_action earlier; };

struct usp_crash {
    int owner, core_fd, log_fd;
    long long core_start, core_end; /* of the last core in `core_fd` */
    /* The call to an earlier handler that has not returned. It may have left by siglongjmp. */
    int chained_tid, chained_signal;
    usp_word chained_frame;
    const void *chained_context;
    usp_word fault_pc, fault_sp; /* of the last fault that was reported */
    struct usp_layer layers[USP_SIGNALS][USP_LAYERS];
    char core_path[USP_PAGE];
};

USP_SHARED(struct usp_crash, usp_crash_state, "usp_crash_v1")

USP_INLINE int usp_crash_signal(int n)
{
    /* SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV and SIGSYS */
    static const unsigned char signals[USP_SIGNALS] = {4, 5, 6, USP_SIGBUS, 8, 11, USP_SIGSYS};
    return signals[n];
}

/* A leak of descriptors may be why the process crashed, and it has no more use for them. */
USP_FUNCTION void usp_free_descriptors(const struct usp_crash *crash)
{
    enum { NEEDED_PAIRS = 3 };
    int pairs[NEEDED_PAIRS][2], made = 0;
    for (int victim = 2; made < NEEDED_PAIRS && victim < 64;) {
        long error = usp_trap(USP_PIPE2, (long)pairs[made], USP_O_CLOEXEC, 0, 0);
        if (!error)
            made++;
        else if (error != -USP_EMFILE)
            break;
        else if (++victim != crash->core_fd && victim != crash->log_fd)
            usp_close(victim);
    }
    while (made--) {
        usp_close(pairs[made][0]);
        usp_close(pairs[made][1]);
    }
}

/* Gives the new offset, or a negative number for a pipe. */
USP_FUNCTION long long usp_seek(int fd, long long offset, int whence)
{
#if __SIZEOF_LONG__ == 8
    return usp_trap(USP_LSEEK, fd, offset, whence, 0);
#else
    long long result = -1;
    usp_trap5(USP_LSEEK, fd, (long)(offset >> 32), (long)offset, (long)&result, whence);
    return result;
#endif
}

/* A report into a broken pipe leaves a SIGPIPE pending, which would precede the earlier handler.
 * To ignore a signal for a moment discards it. */
USP_FUNCTION void usp_forget_sigpipe(int result)
{
    struct usp_action ignored = USP_ACTION(USP_SIG_IGN, 0, 0), own;
    if (result == -USP_EPIPE
        && !usp_trap(USP_SIGACTION, USP_SIGPIPE, (long)&ignored, (long)&own, USP_SIGSET_BYTES))
        usp_trap(USP_SIGACTION, USP_SIGPIPE, (long)&own, 0, USP_SIGSET_BYTES);
}

/* It replaces the core of a signal that the process survived, if nothing was written after that. */
USP_FUNCTION void usp_write_crash_core(struct usp_crash *crash, void *siginfo, void *ucontext)
{
    int fd = *crash->core_path ? (int)usp_open(crash->core_path, USP_O_REPLACE) : crash->core_fd;
    long long start;
    if (fd < 0)
        return;
    start = usp_seek(fd, 0, USP_SEEK_CUR);
    if (start > 0 && start == crash->core_end && start == usp_seek(fd, 0, USP_SEEK_END)
        && start == (long)start && !usp_call(USP_FTRUNCATE, fd, (long)crash->core_start, 0, 0))
        start = crash->core_start;
    usp_seek(fd, start, USP_SEEK_SET);
    usp_forget_sigpipe(unspool_write_signal_core(fd, siginfo, ucontext));
    crash->core_start = start;
    crash->core_end = usp_seek(fd, 0, USP_SEEK_CUR);
    if (*crash->core_path)
        usp_close(fd);
}

/* Unless the signal is fatal the process may go on, so nothing of its own is closed or taken. */
USP_FUNCTION void usp_report(struct usp_crash *crash, void *siginfo, void *ucontext, int is_fatal,
                             int with_core)
{
    unsigned long long limits[2] = {0, 0}, raised[2];
    int self = usp_tid(), is_raised = 0;
    if (is_fatal) {
        usp_exchange(&usp_work_area()->owner, &self, 0); /* this thread will never return to it */
        usp_free_descriptors(crash);
    } else if (__atomic_load_n(&usp_work_area()->owner, __ATOMIC_SEQ_CST) == self) {
        return;
    } else if (!usp_trap(USP_PRLIMIT64, 0, USP_RLIMIT_NOFILE, 0, (long)limits)) {
        raised[0] = raised[1] = limits[1];
        is_raised = !usp_trap(USP_PRLIMIT64, 0, USP_RLIMIT_NOFILE, (long)raised, 0);
    }
    if (with_core)
        usp_write_crash_core(crash, siginfo, ucontext);
    if (crash->log_fd >= 0)
        usp_forget_sigpipe(unspool_print_signal_backtrace(crash->log_fd, siginfo, ucontext));
    if (is_raised)
        usp_trap(USP_PRLIMIT64, 0, USP_RLIMIT_NOFILE, (long)limits, 0);
}

/* Takes the lock. An earlier handler in another thread may be about to end the process, which would
 * leave half a core in place of that thread's whole one, so it gets half a second first. */
USP_FUNCTION int usp_take_turn(struct usp_crash *crash, int self)
{
    enum { MOST_WAITS = 100 };
    for (int waits = 0;; waits++) {
        int error = usp_lock(&crash->owner);
        int other = __atomic_load_n(&crash->chained_tid, __ATOMIC_SEQ_CST);
        if (error || !other || other == self || waits == MOST_WAITS || usp_has_ended(other))
            return error;
        __atomic_store_n(&crash->owner, 0, __ATOMIC_SEQ_CST);
        usp_wait(-1);
    }
}

/* Whether the earlier handler that we called is still running, and has not left by siglongjmp.
 * Then the thread is on its alternate stack or, if it has none, still blocks that one's signal. */
USP_FUNCTION int usp_is_in_handler(const struct usp_crash *crash, int signal, usp_word sp,
                                   const struct usp_signal_stack *alternate, const usp_word *mask)
{
    if (alternate->size)
        return sp - alternate->start < alternate->size;
    return signal != crash->chained_signal && mask[0] >> (crash->chained_signal - 1) & 1;
}

/* Whether a fault is just below the alternate stack, in code that ran on that. */
USP_FUNCTION int usp_ran_off(const struct usp_signal_stack *alternate, usp_word sp, usp_word fault)
{
    usp_word guard = alternate->start - USP_GUARD_BYTES;
    return alternate->size && fault - guard < USP_GUARD_BYTES
           && sp - guard < USP_GUARD_BYTES + alternate->size;
}

#ifdef __x86_64__ /* qemu-x86_64 7.2 starts a handler with its stack misaligned */
__attribute__((__force_align_arg_pointer__))
#endif
USP_FUNCTION void usp_on_crash(int layer, int signal, void *siginfo, void *ucontext)
{
    const struct usp_siginfo *info = (const struct usp_siginfo *)siginfo;
    struct usp_crash *crash = usp_crash_state();
    struct usp_action *earlier;
    struct usp_signal_stack alternate;
    usp_word mask[USP_SIGSET_WORDS] = {0}, handler, registers[USP_REGISTERS];
    usp_word frame = (usp_word)__builtin_frame_address(0);
    int self = usp_tid(), n = 0, has_turn, is_chained, has_overflowed, is_fatal, is_nested, is_echo;
    int is_fault = info->code > 0; /* and not sent by a process */
    usp_block_signals(mask);
    has_turn = !usp_take_turn(crash, self);
    while (n < USP_SIGNALS - 1 && usp_crash_signal(n) != signal)
        n++;
    earlier = &crash->layers[n][layer].earlier;
    handler = earlier->handler;
    if (handler > USP_SIG_IGN && earlier->flags >> USP_SA_RESETHAND_BIT & 1)
        earlier->handler = USP_SIG_DFL;
    usp_registers_of(ucontext, registers);
    usp_copy(&alternate, (const usp_word *)ucontext + USP_UC_STACK, sizeof alternate);
    is_chained = __atomic_load_n(&crash->chained_tid, __ATOMIC_SEQ_CST) == self;
    /* When the earlier handler has run off the alternate stack, the kernel starts again at its
     * top. To call that handler again would go on for ever. */
    has_overflowed =
        is_chained && is_fault && usp_ran_off(&alternate, registers[USP_SP], info->address);
    /* The kernel does not let a fault be ignored. */
    is_fatal = handler == USP_SIG_DFL || (handler == USP_SIG_IGN && is_fault) || has_overflowed;

    /* An earlier handler may pass this signal down to us, or cause one: the first core stays. */
    is_nested = is_chained && frame < crash->chained_frame;
    /* One that it raises while that is blocked comes after its return, at the fault's own place. */
    is_echo = !is_fault && registers[USP_PC] == crash->fault_pc
              && registers[USP_SP] == crash->fault_sp;
    if (has_turn && !has_overflowed && !(is_nested && ucontext == crash->chained_context)) {
        int is_inside =
            is_nested && usp_is_in_handler(crash, signal, registers[USP_SP], &alternate, mask);
        usp_report(crash, siginfo, ucontext, is_fatal, !is_inside && !is_echo);
        if (is_fault && !is_inside) {
            crash->fault_pc = registers[USP_PC];
            crash->fault_sp = registers[USP_SP];
        }
    }

    if (is_fatal) {
        /* It arrives once the handler has returned, so the kernel's own core shows the crash too.
         * With its siginfo, qemu-user and Valgrind would take it for a fault of their own.
         * The lock is kept, so a second thread to crash waits for the end. */
        usp_handle(signal, NULL);
        usp_trap(USP_TGKILL, usp_pid(), self, signal, 0);
        return;
    }
    if (has_turn) {
        crash->chained_signal = signal;
        crash->chained_frame = frame;
        crash->chained_context = ucontext;
        __atomic_store_n(&crash->chained_tid, self, __ATOMIC_SEQ_CST);
        __atomic_store_n(&crash->owner, 0, __ATOMIC_SEQ_CST);
    }
    /* Ours was installed with the earlier handler's mask, so this is what that would have had.
     * The kernel, too, passes three arguments to a handler that takes one. */
    usp_trap(USP_SIGPROCMASK, USP_SIG_SETMASK, (long)mask, 0, USP_SIGSET_BYTES);
    if (handler != USP_SIG_IGN)
        ((usp_handler)handler)(signal, siginfo, ucontext);
    usp_exchange(&crash->chained_tid, &self, 0);
}

#define USP_ENTRY(layer)                                                           \
    USP_FUNCTION void usp_enter_##layer(int signal, void *siginfo, void *ucontext) \
    {                                                                              \
        usp_on_crash(layer, signal, siginfo, ucontext);                            \
    }
USP_ENTRY(0)
USP_ENTRY(1)
USP_ENTRY(2)
USP_ENTRY(3)

USP_FUNCTION int usp_take_signal(int signal, struct usp_layer *layers)
{
    static const usp_handler entries[USP_LAYERS] = {usp_enter_0, usp_enter_1, usp_enter_2,
                                                    usp_enter_3};
    struct usp_action present = USP_ACTION(0, 0, 0);
    int error = usp_get_action(signal, &present), n;
    if (error)
        return error;
    for (n = 0; n < USP_LAYERS && layers[n].entry; n++)
        if (present.handler == (usp_word)layers[n].entry) {
            /* signal() puts a handler back without its flags */
            return usp_handle_like(signal, layers[n].entry, &present);
        }
    for (n = 0; n < USP_LAYERS && layers[n].entry; n++)
        if (present.handler == layers[n].earlier.handler)
            break;
    if (n == USP_LAYERS)
        return -USP_EBUSY;
    layers[n].entry = layers[n].entry ? layers[n].entry : entries[n];
    usp_copy(&layers[n].earlier, &present, sizeof present);
    return present.handler > USP_SIG_IGN ? usp_handle_like(signal, layers[n].entry, &present)
                                         : usp_handle(signal, layers[n].entry);
}

/* After an error it still installs all that it can. */
USP_FUNCTION int usp_install(int core_fd, const char *core_path, int log_fd)
{
    struct usp_crash *crash = usp_crash_state();
    usp_word mask[USP_SIGSET_WORDS] = {0};
    int error;
    if (usp_length(core_path) >= sizeof crash->core_path)
        return -USP_ENAMETOOLONG;
    usp_block_signals(mask);
    if (!(error = usp_lock(&crash->owner))) {
        usp_copy(crash->core_path, core_path, usp_length(core_path) + 1);
        if (core_fd != crash->core_fd)
            crash->core_end = 0;
        crash->core_fd = core_fd;
        crash->log_fd = log_fd;
        error = usp_ensure_stack(NULL);
        for (int n = 0; n < USP_SIGNALS; n++) {
            int failure = usp_take_signal(usp_crash_signal(n), crash->layers[n]);
            error = error ? error : failure;
        }
        __atomic_store_n(&crash->owner, 0, __ATOMIC_SEQ_CST);
    }
    usp_trap(USP_SIGPROCMASK, USP_SIG_SETMASK, (long)mask, 0, USP_SIGSET_BYTES);
    return error;
}

USP_FUNCTION int unspool_install_crash_handler(int core_fd, int log_fd)
{
    return usp_install(core_fd, "", log_fd);
}

USP_FUNCTION int unspool_install_crash_handler_at(const char *core_path, int log_fd)
{
    return usp_install(-1, core_path ? core_path : "", log_fd);
}

#pragma GCC diagnostic pop
#endif
