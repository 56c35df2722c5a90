package main

// long table_c(long count);
// long job_c(long count);
// long pointer_c(void *count);
// long calling_back_c(long count);
import "C"

import "unsafe"

type table struct{ rows int }

// Only ever called directly.
//
//go:noinline
func (t *table) Convert() { sum += int(C.table_c(C.long(t.rows))) }

// cgo puts a closure around a call that passes a pointer.
//
//go:noinline
func withPointer(count *int) { sum += int(C.pointer_c(unsafe.Pointer(count))) }

type job struct{ size int }

// Called directly by `direct`, and by `dynamic` through a table of methods that the runtime makes.
//
//go:noinline
func (j *job) Run() { sum += int(C.job_c(C.long(j.size))) }

//go:noinline
func direct(j *job) {
	if j.size == 0 { // which it never is
		j.Run()
	}
	sum++
}

//go:noinline
func dynamic(value any) {
	value.(interface{ Run() }).Run()
	sum++
}

//export calledBack
func calledBack(count C.long) {
	for n := 0; n < int(count); n++ {
		sum += n
	}
}

//go:noinline
func callingBack() { C.calling_back_c(1000000) }

//go:noinline
func ways() {
	count := 2000
	for cpuSeconds() < 0.3 {
		(&table{count}).Convert()
		withPointer(&count)
		direct(&job{count})
		dynamic(&job{count})
		callingBack()
	}
}
