/* `unspool-agent serve`: does what the workstation asks on standard input, until that ends. */
#pragma once

_Noreturn void serve(void);
