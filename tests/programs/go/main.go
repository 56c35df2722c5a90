// Faults under an inlined function, prints the stack as Go sees it, and dies on the system stack.
package main

import (
	"runtime"
	"sync"
	"syscall"
	_ "unsafe"
)

//go:linkname setMaxStack runtime/debug.setMaxStack
func setMaxStack(int) int

type thing struct{ count int }

var enter, clones = body, 0

//go:noinline
func recurse(n int) int { return recurse(n+1) + 1 }

func dies() {
	pcs := make([]uintptr, 64)
	frames := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		println("frame", frame.Function, frame.File, frame.Line)
	}
	if _, overflow := syscall.Getenv("OVERFLOW"); overflow {
		setMaxStack(8192)
		recurse(0)
	}
	new(sync.Mutex).Unlock()
}

func inlined(t *thing) { t.count = 1 }

// A leaf with no frame, and with a name that looks like a compiler's suffix.
//
//go:noinline
func (t *thing) clone() {
	clones++
	inlined(t)
}

func body() {
	defer dies()
	(*thing)(nil).clone()
}

func main() { enter() }
