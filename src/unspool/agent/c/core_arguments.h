/* Finds the command line in a full core, for the plan. Its note has only 80 bytes of it. */
#pragma once

void keep_arguments(void);
