/* Lists a capture as libsysprof-capture reads it: each frame's type, and a sample's fields. */
#include <stdio.h>
#include <sysprof-capture.h>

int main(int argc, char **argv) {
    SysprofCaptureReader *reader = sysprof_capture_reader_new(argv[argc - 1]);
    SysprofCaptureFrameType type;
    if (!reader)
        return 1;
    while (sysprof_capture_reader_peek_type(reader, &type)) {
        printf("%d", type);
        if (type == SYSPROF_CAPTURE_FRAME_SAMPLE) {
            const SysprofCaptureSample *sample = sysprof_capture_reader_read_sample(reader);
            if (!sample)
                return 1;
            printf(" %d %d %" PRId64, sample->frame.cpu, sample->frame.pid, sample->frame.time);
            for (unsigned n = 0; n < sample->n_addrs; n++)
                printf(" %" PRIu64, sample->addrs[n]);
        } else if (!sysprof_capture_reader_skip(reader)) {
            return 1;
        }
        putchar('\n');
    }
    return 0;
}
