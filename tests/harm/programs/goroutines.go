// Runs goroutines that call C, sleeps for 0.33 s, prints its elapsed seconds and exits with 3.
package main

// static int get_one(void) { return 1; }
import "C"
import (
	"fmt"
	"os"
	"sync"
	"time"
)

func main() {
	start := time.Now()
	var group sync.WaitGroup
	for i := 0; i < 20; i++ {
		group.Add(1)
		go func() {
			defer group.Done()
			for sum := 0; sum < 20000; {
				sum += int(C.get_one())
			}
		}()
	}
	group.Wait()
	time.Sleep(330 * time.Millisecond)
	fmt.Println(time.Since(start).Seconds())
	os.Exit(3)
}
