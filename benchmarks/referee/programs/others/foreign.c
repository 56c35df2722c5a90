/* libffi, whose assembly builds a frame of any shape and moves the stack pointer into it. */
#include <ffi.h>
#include <sys/mman.h>

#include "common.h"

struct triple {
    double x, y, z;
};

static ffi_type *fields[] = {&ffi_type_double, &ffi_type_double, &ffi_type_double, NULL};
static ffi_type triple_type = {.type = FFI_TYPE_STRUCT, .elements = fields};

APART int leaf(int n) { return sink = n + 1; }

APART void nothing(void) { sink = leaf(0) + 1; }

APART long long spilled(int a, int b, int c, int d, int e, int f, int g, int h, int i, int j)
{
    return leaf(a + b + c + d + e + f + g + h + i + j) * 3LL;
}

APART struct triple scaled(struct triple point, float factor)
{
    return (struct triple){point.x * factor, point.y * factor, leaf(point.z)};
}

APART double halved(signed char n) { return leaf(n) / 2.0; }

APART void call(void (*function)(void), ffi_type *returns, void *result, unsigned count,
                ffi_type **types, void **values)
{
    ffi_cif interface;
    ffi_prep_cif(&interface, FFI_DEFAULT_ABI, count, returns, types);
    ffi_call(&interface, function, result, values);
}

APART int calls(void)
{
    int two = 2;
    signed char small = 4;
    float factor = 2;
    long long wide;
    double half;
    struct triple point = {1, 2, 3}, result;
    ffi_type *integers[10];
    void *twos[10];
    for (int n = 0; n < 10; n++)
        integers[n] = &ffi_type_sint, twos[n] = &two;

    call(nothing, &ffi_type_void, NULL, 0, NULL, NULL);
    call(FFI_FN(spilled), &ffi_type_sint64, &wide, 10, integers, twos);
    call(FFI_FN(halved), &ffi_type_double, &half, 1, (ffi_type *[]){&ffi_type_schar},
         (void *[]){&small});
    call(FFI_FN(scaled), &triple_type, &result, 2, (ffi_type *[]){&triple_type, &ffi_type_float},
         (void *[]){&point, &factor});
    return wide == 63 && half == 2.5 && result.y == 4;
}

APART void on_call(ffi_cif *interface, void *result, void **arguments, void *unused)
{
    *(ffi_sarg *)result = calls() + *(int *)arguments[0] + *(double *)arguments[1];
}

/* The calls again, from inside a closure. */
APART int call_back(void)
{
    ffi_cif interface;
    ffi_type *types[] = {&ffi_type_sint, &ffi_type_double};
    int everything = PROT_READ | PROT_WRITE | PROT_EXEC;
    void *page = mmap(NULL, 4096, everything, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ffi_prep_cif(&interface, FFI_DEFAULT_ABI, 2, &ffi_type_sint, types);
    ffi_prep_closure_loc(page, &interface, on_call, NULL, page);
    return ((int (*)(int, double))page)(5, 2.0) == 8;
}

int main(void) { return !(calls() && call_back()); }
