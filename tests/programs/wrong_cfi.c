/* Assembly whose author opened a table and then described none of the frame. */
#include "common.h"

#if defined __x86_64__
#define BODY "push %rbx; sub $16, %rsp; movq $0, (%rsp); call leaf; add $16, %rsp; pop %rbx; ret"
#elif defined __i386__
#define BODY "push %ebx; sub $4, %esp; push $1; call leaf; add $8, %esp; pop %ebx; ret"
#elif defined __aarch64__
#define BODY "stp x29, x30, [sp, #-32]!; bl leaf; add x0, x0, 1; ldp x29, x30, [sp], #32; ret"
#elif defined __powerpc__
#define BODY "mflr 0; stwu 1, -32(1); stw 0, 36(1); bl leaf; lwz 0, 36(1); mtlr 0; addi 1, 1, 32; blr"
#elif defined __riscv
#define BODY "addi sp, sp, -32; sd ra, 24(sp); call leaf; ld ra, 24(sp); addi sp, sp, 32; ret"
#endif

__attribute__((visibility("hidden"))) APART int leaf(int n) { return n * 3 + 1; }

__attribute__((visibility("hidden"))) int undescribed(int);
__asm__(".pushsection .text; .balign 4; .globl undescribed; .type undescribed, %function;"
        "undescribed: .cfi_startproc;" BODY "; .cfi_endproc; .size undescribed, . - undescribed;"
        ".popsection");

APART int outer(int n) { return undescribed(n) + 1; }

int main(void)
{
    sink = outer(opaque(1));
    return 0;
}
