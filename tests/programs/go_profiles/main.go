// Writes each kind of profile that Go's runtime has, as KIND.pb.gz in the working folder.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"
)

var (
	kept  [][]byte
	total int
)

func mix(n int) int { return n*31 + n>>3 } // inlined

//go:noinline
func spin(length time.Duration) {
	for start := time.Now(); time.Since(start) < length; {
		for n := 0; n < 100000; n++ {
			total = mix(total + n)
		}
	}
}

//go:noinline
func allocate(depth int) {
	kept = append(kept, make([]byte, 4096))
	if depth > 0 {
		allocate(depth - 1)
	}
}

func contend() {
	var lock sync.Mutex
	var group sync.WaitGroup
	for n := 0; n < 4; n++ {
		group.Add(1)
		go func() {
			defer group.Done()
			lock.Lock()
			time.Sleep(5 * time.Millisecond)
			lock.Unlock()
		}()
	}
	group.Wait()
}

func create(kind string) *os.File {
	file, err := os.Create(kind + ".pb.gz")
	if err != nil {
		panic(err)
	}
	return file
}

func main() {
	runtime.MemProfileRate = 1
	runtime.SetBlockProfileRate(1)
	runtime.SetMutexProfileFraction(1)
	pprof.StartCPUProfile(create("cpu"))
	spin(300 * time.Millisecond)
	pprof.StopCPUProfile()
	allocate(9)
	contend()
	for n := 0; n < 3; n++ {
		go time.Sleep(time.Hour)
	}
	runtime.GC()
	for _, kind := range []string{"heap", "allocs", "block", "mutex", "goroutine"} {
		pprof.Lookup(kind).WriteTo(create(kind), 0)
	}
}
