"""Has the process's memory come in huge pages.

A first look at a large program touches some 50,000 new pages, and a tenth of its time would go on
their faults. Many kernels give huge pages only to those who ask.
"""

from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from posix.mman cimport (
    MADV_HUGEPAGE, MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, madvise, mmap
)

cdef extern from *:
    """
    #include <unistd.h>
    #ifdef __GLIBC__
    #include <malloc.h>
    #else
    enum { M_MMAP_THRESHOLD, M_TOP_PAD, M_TRIM_THRESHOLD };
    #define mallopt(option, value) 0
    #endif
    """
    enum:
        M_MMAP_THRESHOLD, M_TOP_PAD, M_TRIM_THRESHOLD
    int mallopt(int option, int value)
    void *sbrk(long increment)
    int getpagesize()

cdef extern from "Python.h":
    ctypedef struct PyObjectArenaAllocator:
        void *(*alloc)(void *context, size_t size) noexcept
    void PyObject_GetArenaAllocator(PyObjectArenaAllocator *)
    void PyObject_SetArenaAllocator(PyObjectArenaAllocator *)

cdef enum:
    HEAP = 128 << 20  # bytes of addresses, which cost no memory until they are touched
    LARGEST_IN_HEAP = 6 << 20
    USUAL_PAD = 128 << 10
    REGION = 16 << 20  # of Python's arenas
    SMALLEST_ARENA = 256 << 10

cdef PyObjectArenaAllocator usual
cdef char *region = NULL
cdef size_t left = 0


cdef void *new_arena(void *context, size_t size) noexcept:
    """Python maps each of its arenas apart, and one is too small for a huge page.

    It can still unmap one that is cut from a larger region, so its way of freeing stays.
    """
    global region, left
    if not SMALLEST_ARENA <= size <= REGION or size % SMALLEST_ARENA:
        return usual.alloc(context, size)
    if left < size:
        mapped = mmap(NULL, REGION, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
        if mapped == MAP_FAILED:
            return NULL
        madvise(mapped, REGION, MADV_HUGEPAGE)
        region, left = <char *>mapped, REGION
    left -= size
    return region + left


cdef void reserve_heap() noexcept:
    """For malloc, which would map each large block apart and give it back when it is freed."""
    mallopt(M_MMAP_THRESHOLD, LARGEST_IN_HEAP)
    mallopt(M_TRIM_THRESHOLD, 2 * HEAP)
    mallopt(M_TOP_PAD, HEAP)
    cdef size_t start = <size_t>sbrk(0) // getpagesize() * getpagesize()
    PyMem_RawFree(PyMem_RawMalloc(LARGEST_IN_HEAP // 2))  # so that the heap grows, and by its pad
    mallopt(M_TOP_PAD, USUAL_PAD)
    madvise(<void *>start, <size_t>sbrk(0) - start, MADV_HUGEPAGE)


def use_huge_pages():
    if usual.alloc != NULL:
        return
    reserve_heap()
    PyObject_GetArenaAllocator(&usual)
    cdef PyObjectArenaAllocator ours = usual
    ours.alloc = new_arena
    PyObject_SetArenaAllocator(&ours)
