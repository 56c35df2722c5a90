package main

// void in_c(void);
import "C"

//export calledBack
func calledBack() { body() }

func init() { enter = func() { C.in_c() } }
