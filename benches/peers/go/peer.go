// The workloads on goroutines, with Go's default settings: peer WORKLOAD CARRIERS SIZE.
package main

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	crowd     = 100
	batch     = 1000
	holdEvery = 64
	room      = 16
	nap       = time.Millisecond
)

var response = []byte("HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!")

func main() {
	workload, size := os.Args[1], number(os.Args[3])
	runtime.GOMAXPROCS(number(os.Args[2]))
	if !strings.HasPrefix(workload, "sleepers") {
		run(workload, size)
	}
	fmt.Println(run(workload, size))
}

func run(workload string, size int) float64 {
	start := time.Now()
	switch workload {
	case "yield":
		joinAll(crowd, func(int) {
			for range size / crowd {
				runtime.Gosched()
			}
		})
	case "spawn":
		for range size / batch {
			checkSum(total(batch, func(index int) int { return index }), batch)
		}
	case "pingpong":
		pingpong(size)
	case "mutex":
		contend(size)
	case "fan-in":
		fanIn(size)
	case "skynet-channels":
		checkSum(answeringSubtree(0, size), size)
		return time.Since(start).Seconds() * 1e3
	case "skynet":
		checkSum(subtree(0, size), size)
		return time.Since(start).Seconds() * 1e3
	case "sleepers-time":
		joinAll(size, func(int) { time.Sleep(time.Second) })
		return time.Since(start).Seconds() * 1e3
	case "sleepers":
		return bytesEach(size)
	case "timer":
		return lateTail(size)
	case "http-100", "http-10000":
		serve()
	default:
		panic("no workload " + workload)
	}
	return float64(time.Since(start)) / float64(size)
}

func require(condition bool, detail any) {
	if !condition {
		panic(detail)
	}
}

func number(text string) int {
	value, err := strconv.Atoi(text)
	require(err == nil, err)
	return value
}

func checkSum(sum, count int) { require(sum == count*(count-1)/2, "wrong sum") }

// total runs body on count goroutines, and adds up what they return.
func total(count int, body func(int) int) int {
	var state struct {
		running sync.WaitGroup
		sum     atomic.Int64
	}
	state.running.Add(count)
	for index := range count {
		go func() {
			state.sum.Add(int64(body(index)))
			state.running.Done()
		}()
	}
	state.running.Wait()
	return int(state.sum.Load())
}

func joinAll(count int, body func(int)) {
	checkSum(total(count, func(index int) int { body(index); return index }), count)
}

func pingpong(trips int) {
	there, back, ball := make(chan int, 1), make(chan int, 1), 0
	go func() {
		for range trips {
			back <- 1 + <-there
		}
	}()
	for range trips {
		there <- ball
		ball = <-back
	}
	require(ball == trips, "a message was lost")
}

func contend(locks int) {
	var mutex sync.Mutex
	count := 0
	joinAll(crowd, func(int) {
		for turn := 1; turn <= locks/crowd; turn++ {
			mutex.Lock()
			count++
			if turn%holdEvery == 0 {
				runtime.Gosched()
			}
			mutex.Unlock()
		}
	})
	require(count == locks, "an update was lost")
}

func received(numbers chan int, count int) (sum int) {
	for range count {
		sum += <-numbers
	}
	return sum
}

func fanIn(messages int) {
	numbers, each := make(chan int, room), messages/crowd
	for index := range crowd {
		go func() {
			for number := range each {
				numbers <- index*each + number
			}
		}()
	}
	checkSum(received(numbers, messages), messages)
}

func answeringSubtree(first, leaves int) int {
	each := leaves / 10
	if each == 0 {
		return first
	}
	answers := make(chan int, 10)
	for child := range 10 {
		go func() { answers <- answeringSubtree(first+child*each, each) }()
	}
	return received(answers, 10)
}

func subtree(first, leaves int) int {
	each := leaves / 10
	if each == 0 {
		return first
	}
	return total(10, func(child int) int { return subtree(first+child*each, each) })
}

func footprint() int {
	status, err := os.ReadFile("/proc/self/status")
	require(err == nil, err)
	words := strings.Fields(string(status))
	field := func(name string) int { return number(words[slices.Index(words, name)+1]) }
	return (field("VmRSS:") + field("VmPTE:")) << 10
}

func bytesEach(count int) float64 {
	var waiting atomic.Int64
	gate, grown := make(chan struct{}), -footprint()
	go func() {
		for waiting.Load() < int64(count) {
			time.Sleep(nap)
		}
		time.Sleep(100 * nap)
		grown += footprint()
		close(gate)
	}()
	joinAll(count, func(int) { waiting.Add(1); <-gate })
	return float64(grown) / float64(count)
}

func lateTail(each int) float64 {
	naps := make([]time.Duration, batch*each)
	joinAll(batch, func(index int) {
		for turn := range each {
			start := time.Now()
			time.Sleep(nap)
			naps[index*each+turn] = time.Since(start)
		}
	})
	slices.Sort(naps)
	require(naps[0] >= nap, "a sleep ended early")
	return (naps[len(naps)*99/100] - nap).Seconds() * 1e6
}

func serve() {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	require(err == nil, err)
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	for {
		connection, err := listener.Accept()
		require(err == nil, err)
		go converse(connection)
	}
}

func converse(connection net.Conn) {
	defer connection.Close()
	buffer, lastFour := make([]byte, 1024), uint32(0)
	for err := error(nil); err == nil; {
		var length int
		length, err = connection.Read(buffer)
		for _, next := range buffer[:length] {
			if lastFour = lastFour<<8 | uint32(next); lastFour == 0x0d0a0d0a {
				_, err = connection.Write(response)
			}
		}
	}
}
