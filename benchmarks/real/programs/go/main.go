// Goroutines that allocate, grow their stacks, hash, call C and are called back.
package main

// long step3(long seed);
import "C"

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/big"
	"os"
	"sort"
	"strconv"
	"syscall"
	"time"
)

type table[T any] struct{ rows []T }

//go:noinline
func (t *table[T]) add(row T) { t.rows = append(t.rows, row) }

//go:noinline
func deep(n int) int {
	var pad [16]int
	if pad[n%16] = n; n == 0 {
		return 0
	}
	return deep(n-1) + pad[3]
}

func busy(seed int) int {
	words, counts := table[string]{}, map[string]int{}
	for n := 0; n < 100; n++ {
		words.add(fmt.Sprint(n*seed%977, time.Now().Nanosecond()))
		counts[words.rows[n]]++
	}
	sort.Strings(words.rows)
	text, _ := json.Marshal(counts)
	sum := sha256.Sum256(text)
	number := new(big.Int).SetBytes(sum[:])
	return number.Exp(number, big.NewInt(40), nil).BitLen() + deep(60)
}

//export step4
func step4(seed C.long) C.long { return C.long(busy(int(seed))) }

//go:noinline
func step2(seed int) int { return busy(seed) + int(C.step3(C.long(seed))) }

//go:noinline
func step1(seed int, done chan int) { done <- step2(seed) }

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	done := make(chan int)
	var usage syscall.Rusage
	for seed := 0; float64(usage.Utime.Sec) < seconds; seed++ {
		syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		go step1(seed, done)
		go step1(-seed, done)
		<-done
		<-done
	}
}
