// Dies in the way that its argument names. With GOTRACEBACK=crash, a panic leaves a core.
package main

import (
	"errors"
	"fmt"
	"os"
	"sync"
)

type account struct{ number, balance int }

var (
	none   *account
	table  map[string]int
	counts = []int{1, 2, 3}
	nine   = 9
	zero   int
)

//go:noinline
func literal() { panic("no such account") }

//go:noinline
func formatted() { panic(fmt.Sprintf("account %d is closed", nine)) }

//go:noinline
func plainError() { panic(errors.New("the books do not balance")) }

//go:noinline
func wrapped() { panic(fmt.Errorf("audit: %w", os.ErrNotExist)) }

//go:noinline
func number() { panic(nine) }

//go:noinline
func indexes() { counts[nine]++ }

//go:noinline
func nilPointer() { none.balance++ }

//go:noinline
func nilMap() { table["a"] = 1 }

//go:noinline
func divides() { nine /= zero }

//go:noinline
func unlocks() { new(sync.Mutex).Unlock() }

//go:noinline
func inGoroutine() {
	go formatted()
	select {}
}

func main() {
	map[string]func(){
		"literal": literal, "formatted": formatted, "plainError": plainError, "wrapped": wrapped,
		"number": number, "indexes": indexes, "nilPointer": nilPointer, "nilMap": nilMap,
		"divides": divides, "unlocks": unlocks, "inGoroutine": inGoroutine,
	}[os.Args[1]]()
}
