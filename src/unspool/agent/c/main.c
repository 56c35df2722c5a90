/* unspool-agent: what runs on a board. It copies registers and stacks, and unwinds nothing. */

#include "options.h"
#include "recording.h"
#include "serve.h"
#include "small_core.h"
#include "text.h"

int main(char **arguments) {
    const char *job = arguments[0] && arguments[1] ? arguments[1] : "";
    if (equals(job, "record"))
        return record_to_file(arguments + 2);
    if (equals(job, "core"))
        return write_small_core(arguments + 2);
    if (equals(job, "serve"))
        serve();
    bool wants_help = equals(job, "-h") || equals(job, "--help");
    usage(wants_help ? NULL : "give `record` or `core`", "");
}
