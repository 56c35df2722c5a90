/* Records of mappings: the kernel's own passed on, and those that are made from /proc. */
#pragma once

#include "records.h"

/* `record` is the kernel's, or one like it. */
void put_mapping(const MappingRecord *record, const char *name, const Trailer *trailer);

/* What was there before the recording: the kernel and its modules; a process's names and files. */
void describe_kernel(void);
void describe_process(int pid, bool with_all_data);

/* Its mappings, as one of its threads shows them. False if that has none. */
bool describe_mappings(int pid, int tid, u64 time, bool with_all_data);
