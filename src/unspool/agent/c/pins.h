/* Pins each file that is mapped as code: holds it open, so that the workstation can fetch it after
 * it has been deleted, or its process or container has gone. */
#pragma once

#include "records.h"

/* Gives a mapping of code the build-id of its file. If that has none, and is the second file to
 * have run from its path, it gets another name. A vDSO is put in the recording when it is new. */
void identify(MappingRecord *record, char *name, size_t name_size);

/* Lets us hold as many files, and open as many events, as the kernel allows. */
void raise_file_limit(void);
