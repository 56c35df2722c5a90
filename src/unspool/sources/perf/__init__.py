"""perf.data, as Linux describes it in perf.data-file-format.txt and perf_event.h."""
