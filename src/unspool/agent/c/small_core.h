/* `unspool-agent core`: a standard core of every thread's stack, and little else. */
#pragma once

int write_small_core(char **words);
