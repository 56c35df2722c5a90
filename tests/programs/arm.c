/* What ARM and Thumb code can hold, in assembly so that no compiler decides otherwise. */
#include "common.h"

#define FUNCTION(name, mode, body)                                                         \
    int name(int);                                                                         \
    __asm__(".pushsection .text.written, \"ax\"; .syntax unified; .balign 4;" mode ";"     \
            ".type " #name ", %function;" #name ":" body "; .size " #name ", . - " #name   \
            "; .popsection")

void (*fatal)(void);

FUNCTION(thumb_leaf, ".thumb", "adds r0, #1; bx lr");
FUNCTION(arm_leaf, ".arm", "add r0, r0, #1; bx lr");

FUNCTION(byte_table, ".thumb",
         "push {r4, lr}; cmp r0, #2; bhi 4f; tbb [pc, r0];"
         "0: .byte (1f - 0b) / 2, (2f - 0b) / 2, (3f - 0b) / 2, 0;"
         "1: bl thumb_leaf; 2: sub sp, #8; bl thumb_leaf; add sp, #8; 3: adds r0, #1;"
         "4: pop {r4, pc}");

FUNCTION(halfword_table, ".thumb",
         "push {r4, lr}; cmp r0, #2; bhi 4f; tbh [pc, r0, lsl #1];"
         "0: .short (1f - 0b) / 2, (2f - 0b) / 2, (3f - 0b) / 2;"
         "1: bl thumb_leaf; 2: pop {r4, lr}; b thumb_leaf; 3: adds r0, #1; 4: pop {r4, pc}");

/* The default case comes first, and its bytes would read as cases inside other instructions. */
FUNCTION(table_before_default, ".thumb",
         "push {r4, lr}; cmp r0, #1; bhi 4f; tbb [pc, r0];"
         "0: .byte (1f - 0b) / 2, (2f - 0b) / 2;"
         "4: movs r0, #4; sub sp, #16; bl thumb_leaf; add sp, #16; pop {r4, pc};"
         "1: bl thumb_leaf; 2: pop {r4, pc}");

FUNCTION(word_table, ".arm",
         "push {r4, lr}; adr r3, 0f; cmp r0, #2; bhi 4f; ldr r2, [r3, r0, lsl #2];"
         "add pc, r3, r2; 0: .word 1f - 0b, 2f - 0b, 3f - 0b;"
         "1: bl arm_leaf; 2: sub sp, #8; bl arm_leaf; add sp, #8; 3: nop; 4: pop {r4, pc}");

FUNCTION(branch_table, ".arm",
         "push {r4, lr}; cmp r0, #2; addls pc, pc, r0, lsl #2; b 4f; b 1f; b 2f; b 3f;"
         "1: bl arm_leaf; 2: bl arm_leaf; 3: add r0, r0, #1; 4: pop {r4, pc}");

/* The literal reads as two pushes, and the code after it is reached by a branch too. */
FUNCTION(pool_after_noreturn, ".thumb",
         "push {r4, lr}; ldr r4, 1f; cmp r0, #9; bne 2f; blx r1; .balign 4; 1: .word 0xb4f0b4f0;"
         "2: bl thumb_leaf; pop {r4, pc}");

FUNCTION(arm_conditions, ".arm",
         "cmp r0, #0; bxeq lr; push {r4, lr}; cmp r0, #1; popeq {r4, pc};"
         "cmp r0, #2; popeq {r4, lr}; addeq r0, r0, #1; beq arm_leaf; bl arm_leaf; pop {r4, pc}");

FUNCTION(thumb_conditions, ".thumb",
         "cmp r0, #0; it eq; bxeq lr; push {r4, lr}; cmp r0, #1; it eq; popeq {r4, pc};"
         "cmp r0, #2; itt eq; popeq {r4, lr}; beq thumb_leaf; bl thumb_leaf; pop {r4, pc}");

/* Only pointers lead to these two, so nothing states their instruction sets. */
FUNCTION(thumb_calls_arm, ".thumb",
         "push {r4, r5, r6, lr}; vpush {d8}; blx arm_leaf; vpop {d8}; pop {r4, r5, r6, pc}");
FUNCTION(arm_calls_thumb, ".arm",
         "push {r4, lr}; sub sp, sp, #24; blx thumb_leaf; add sp, sp, #24; pop {r4, pc}");

static int (*volatile const mixed[])(int) = {thumb_calls_arm, arm_calls_thumb};

int main(void)
{
    for (int n = 0; n < opaque(4); n++) {
        sink = byte_table(n) + halfword_table(n) + table_before_default(n);
        sink = word_table(n) + branch_table(n) + pool_after_noreturn(n);
        sink = arm_conditions(n) + thumb_conditions(n) + mixed[n & 1](n);
    }
    return 0;
}
