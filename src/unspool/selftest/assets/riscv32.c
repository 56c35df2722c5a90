/* Starts and ends a Linux process, which picolibc does not know how to do. */
__asm__(".text\n.globl _start\n.type _start, @function\n_start:\n"
        ".cfi_startproc\n.cfi_undefined ra\n"
        ".option push\n.option norelax\nla gp, __global_pointer$\n.option pop\n"
        "call main\nli a7, 94 # exit_group\necall\n"
        ".cfi_endproc\n.size _start, . - _start\n");
