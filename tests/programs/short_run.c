/* A few thousand instructions and no system call but the last, so that it can be single-stepped. */
volatile int sink;
char from[40], to[40];

static inline int square(int n) { return sink * n * n; }

__attribute__((noipa)) int leaf(int n) { return n & 1 ? n : square(n) + 1; }

__attribute__((noipa)) int fibonacci(int n)
{
    return sink = n < 2 ? leaf(n) : fibonacci(n - 1) + fibonacci(n - 2);
}

__attribute__((noipa)) int choose(int n)
{
    switch (n) {
    case 0: return fibonacci(7);
    case 1: return leaf(n) + 3;
    case 2: return sink = 5;
    case 3: return sink += 9;
    case 4: return leaf(sink) ^ 1;
    }
    return 0;
}

#ifdef __mips__
#define NO_MIPS16 __attribute__((nomips16))
/* The next instruction is the last `size` bytes of a page. */
#define AT_END_OF_PAGE(size) "b 9f\nnop\n.balign 4096\n.skip 4096 - " #size "\n9: "
#else
#define NO_MIPS16
#endif

/* On x86 it crosses a page in the middle of an instruction, and repeats one. On MIPS pages part
   branches from their delay slots, and some slots are annulled. */
__attribute__((noipa)) NO_MIPS16 void straddle(void)
{
#if defined(__x86_64__) || defined(__i386__)
    char *source = from, *target = to;
    long size = sizeof to;
    __asm__ volatile("jmp 1f\n.balign 4096\n.skip 4092\n1: nop\nmov $40, %%ecx\nrep movsb"
                     : "+S"(source), "+D"(target), "+c"(size) : : "memory");
#elif defined(__mips__)
    __asm__ volatile(".set push\n.set noreorder\nli $16, 5\n"
                     "1: andi $4, $16, 1\nbnezl $4, 2f\naddiu $2, 1\nnop\n"
                     "2: bal 3f\nnop\n3: bltzal $0, 3b\nnop\n"
                     AT_END_OF_PAGE(4) "beqzl $4, 4f\naddiu $2, 1\nnop\n"
                     "4: addiu $4, -1\nbgezall $4, lone\nnop\n"
                     AT_END_OF_PAGE(4) "bal lone\naddiu $16, -1\n"
                     AT_END_OF_PAGE(4) "bnez $16, 1b\nnop\n.set pop"
                     : : : "$2", "$4", "$16", "$31", "memory");
#endif
}

#ifdef __mips__
__attribute__((noipa, used)) NO_MIPS16 void lone(void) {}
#endif

NO_MIPS16 void _start(void)
{
    for (int n = 0; n < 12; n++)
        choose(n % 6);
    straddle();
#if defined(__x86_64__)
    __asm__ volatile("mov $231, %eax\nxor %edi, %edi\nsyscall");
#elif defined(__i386__)
    __asm__ volatile("mov $252, %eax\nxor %ebx, %ebx\nint $0x80");
#elif defined(__arm__)
    __asm__ volatile("mov r7, #248\nmov r0, #0\nsvc 0");
#elif defined(__aarch64__)
    __asm__ volatile("mov x8, 94\nmov x0, 0\nsvc 0");
#elif defined(__powerpc__)
    __asm__ volatile("li 0, 234\nli 3, 0\nsc");
#elif defined(__mips__)
    __asm__ volatile("li $2, %0\nli $4, 0\nsyscall" : : "i"(sizeof(long) == 4 ? 4246 : 5205));
#else
    __asm__ volatile("li a7, 94\nli a0, 0\necall");
#endif
}
