/* Finds in a full core what a reader needs to know its binaries, for the plan. */
#pragma once

/* Each file's headers and build-id, the code that the kernel gives, and the loader's list. */
void keep_images(void);
