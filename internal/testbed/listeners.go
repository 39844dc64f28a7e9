package testbed

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// sharedPort reports whether two sockets listen at one of the URLs. After a
// reload, Caddy's old listener lingers and drops the connections that it gets.
// Only Linux spreads connections between the two, and only it has the table.
func sharedPort(urls ...string) bool {
	table, err := os.Open("/proc/net/tcp")
	if err != nil {
		return false
	}
	defer table.Close()
	const listening = "0A"
	listeners := map[string]int{}
	lines := bufio.NewScanner(table)
	for lines.Scan(); lines.Scan(); { // past the heading
		fields := strings.Fields(lines.Text())
		if fields[3] != listening { // listeners come first
			break
		}
		_, port, _ := strings.Cut(fields[1], ":")
		listeners[port]++
	}
	for _, url := range urls {
		port, _ := strconv.Atoi(url[strings.LastIndex(url, ":")+1:])
		if listeners[fmt.Sprintf("%04X", port)] > 1 {
			return true
		}
	}
	return false
}
