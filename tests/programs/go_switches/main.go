// Spends its time across each of the runtime's changes of stack.
//
//	switches SECONDS [PROFILE]    uses that much CPU time, and writes Go's own profile of it
//	switches ways                 goes into C in the other ways, those of ways.go
package main

// void plain_c(long count);
// long library_c(long count);
// long shared_c(long count);
import "C"

import (
	"os"
	"runtime/pprof"
	"strconv"
	"syscall"
	"time"
)

var sum int
var kept [64][]*int

// The vDSO runs on the thread's own stack.
//
//go:noinline
func clock() {
	for n := 0; n < 100000; n++ {
		sum += time.Now().Nanosecond()
	}
}

// So does the allocation of large objects, and the collector.
//
//go:noinline
func allocate() {
	for n := 0; n < 250; n++ {
		kept[(sum+n)%len(kept)] = make([]*int, 5000)
	}
}

//go:noinline
func plain() { C.plain_c(3000000) }

//go:noinline
func library() { sum += int(C.library_c(12000)) }

//go:noinline
func shared() { sum += int(C.shared_c(2000)) }

// Pairs of callers of one function, with frames of one size. Only the stack tells them apart.
//
//go:noinline
func one() { shared() }

//go:noinline
func other() { shared() }

//go:noinline
func left() { clock() }

//go:noinline
func right() { clock() }

//go:noinline
func recurse(depth int) int {
	if depth == 0 {
		return 0
	}
	return recurse(depth-1) + 1
}

// A new goroutine's stack is small, and is copied each time that it fills.
//
//go:noinline
func grow(done chan int) { done <- recurse(60) }

// Go's profiler looks at a thread's clock only on the scheduler's tick, and on a busy machine charges
// time to what runs some ticks later. To compare with it, each part must be repeated for long.
//
//go:noinline
func round(repeats int) {
	for n := 0; n < repeats; n++ {
		left()
	}
	for n := 0; n < repeats; n++ {
		allocate()
	}
	for n := 0; n < repeats; n++ {
		plain()
	}
	for n := 0; n < repeats; n++ {
		right()
	}
	for n := 0; n < repeats; n++ {
		library()
	}
	for n := 0; n < repeats; n++ {
		one()
		other()
	}
	done := make(chan int)
	for n := 0; n < 150*repeats; n++ {
		go grow(done)
		<-done
	}
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func main() {
	if os.Args[1] == "ways" {
		ways()
		return
	}
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	repeats := 1
	if len(os.Args) > 2 {
		repeats = 100
		file, _ := os.Create(os.Args[2])
		pprof.StartCPUProfile(file)
		defer pprof.StopCPUProfile()
	}
	for cpuSeconds() < seconds {
		round(repeats)
	}
}
