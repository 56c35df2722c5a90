/* The threads of a live process, for `unspool stack`. */
#pragma once

/* Each is stopped only while its registers and the top of its stack are copied. */
void send_threads(int pid);
