package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// vacateCore moves this process off the first core, and returns that core for the gateways.
func vacateCore(ctx context.Context) (string, error) {
	cores := runtime.NumCPU()
	if cores < 2 {
		return "", errors.New("the benchmark needs two cores")
	}
	others := fmt.Sprintf("1-%d", cores-1)
	if output, err := exec.CommandContext(ctx, "taskset", "--all-tasks", "--pid", "--cpu-list", others, strconv.Itoa(os.Getpid())).CombinedOutput(); err != nil {
		return "", fmt.Errorf("taskset: %w\n%s", err, output)
	}
	runtime.GOMAXPROCS(cores - 1)
	return "0", nil
}

// process is a running gateway.
type process struct {
	cmd    *exec.Cmd
	began  time.Time
	output bytes.Buffer // may be read once exited is closed
	exited chan struct{}
}

// start runs a command on one core, with its files under dir, and waits until it listens.
func start(ctx context.Context, core, dir, addr string, command []string) (*process, error) {
	p := &process{began: time.Now(), exited: make(chan struct{})}
	p.cmd = exec.CommandContext(ctx, "taskset", append([]string{"--cpu-list", core}, command...)...)
	p.cmd.Env = append(os.Environ(), "XDG_DATA_HOME="+dir, "XDG_CONFIG_HOME="+dir)
	p.cmd.Env = append(p.cmd.Env, "SSL_CERT_FILE="+filepath.Join(dir, certificateFile))
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // it only ever ends by failing or being killed
		close(p.exited)
	}()

	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		if conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr); err == nil {
			return p, conn.Close()
		}
		select {
		case <-p.exited:
			return nil, fmt.Errorf("the gateway did not start:\n%s", p.stop())
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil, fmt.Errorf("the gateway did not listen within a minute:\n%s", p.stop())
}

// stop ends the process, and returns the last of what it printed.
func (p *process) stop() []byte {
	_ = p.cmd.Process.Kill() // fails if it has ended
	<-p.exited
	output := p.output.Bytes()
	return output[max(0, len(output)-2000):]
}

func (p *process) proc(file string) (string, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, file))
	return string(text), err
}

// cpu is the user and system time of all its threads so far.
func (p *process) cpu() (time.Duration, error) {
	stat, err := p.proc("stat")
	if err != nil {
		return 0, err
	}
	// After the command's name, these are the 12th and 13th fields, in hundredths of a second.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	var user, system time.Duration
	_, err = fmt.Sscan(fields[11]+" "+fields[12], &user, &system)
	return (user + system) * 10 * time.Millisecond, err
}

var peakResident = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

func (p *process) peakMB() (float64, error) {
	status, err := p.proc("status")
	match := peakResident.FindStringSubmatch(status)
	if match == nil {
		return 0, errors.Join(errors.New("the gateway has ended"), err)
	}
	kib, err := strconv.ParseFloat(match[1], 64)
	return kib * 1024 / 1e6, err
}
