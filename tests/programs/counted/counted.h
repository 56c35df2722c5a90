/* Each function is told who calls it, and counts the call. */
#define FUNCTIONS(F)                                                                               \
    F(outside) F(anywhere) F(main) F(leaf) F(other_leaf) F(early_out) F(conditional_calls)         \
    F(choose) F(descend) F(through_pointer) F(tail) F(tail_by_pointer) F(only_jumped_to) F(ping)   \
    F(pong) F(fibonacci) F(even) F(odd) F(other_mode) F(rarely) F(unlucky) F(compare) F(jumper)    \
    F(between) F(leaper) F(after_longjmp) F(on_signal) F(on_escape)      \
    F(signals) F(after_escape) F(on_tick) F(workout) F(worker) F(forker) F(in_child) F(loader)     \
    F(in_library) F(library_tail) F(library_leaf) F(in_module) F(catcher) F(relay) F(thrower)      \
    F(cleanup) F(after_catch) F(getppid)

#define AS_NUMBER(name) name##_,
enum { FUNCTIONS(AS_NUMBER) COUNT };

#ifdef __cplusplus
extern "C" {
#endif
extern unsigned (*counts)[COUNT];
extern volatile int sink;
int leaf(int from, int n), in_library(int from, int (*callback)(int, int)), library_tail(int from);
int catcher(int from, int depth);
#ifdef __cplusplus
}
#endif

#define FUNCTION __attribute__((noipa))
#define ENTER(self)                                                                                \
    enum { me = self##_ };                                                                         \
    __atomic_fetch_add(&counts[from][me], 1, __ATOMIC_RELAXED)
/* For a function of the C library. */
#define CALLS(callee) __atomic_fetch_add(&counts[me][callee##_], 1, __ATOMIC_RELAXED)
