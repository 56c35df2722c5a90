/* Finds the mutexes that the threads of a full core wait for, for the plan. */
#pragma once

void keep_awaited_locks(void);
