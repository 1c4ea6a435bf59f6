package main

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// A store is a running server, as the program's flags name it.
type store struct{ driver, source string }

// A process is a running build of the program.
type process struct {
	addr   string
	client *rpc.Client
}

func start(t *testing.T, program string, s store, namespace string) *process {
	p := &process{addr: testserver.Addr(t)}
	testserver.Start(t, testserver.Command{
		Path: program,
		Args: []string{"-listen", p.addr, "-namespace", namespace, "-driver", s.driver, "-source", s.source},
		Ready: func(context.Context) (err error) {
			p.client, err = rpc.DialHTTP("tcp", p.addr)
			return err
		},
	})
	t.Cleanup(func() { _ = p.client.Close() })
	return p
}

// call runs a method of the process's Service.
func call[Reply, Request any](p *process, method string, req Request) (Reply, error) {
	var reply, none Reply
	select {
	case done := <-p.client.Go("Service."+method, req, &reply, nil).Done:
		if done.Error != nil {
			return none, fmt.Errorf("%s(%+v): %w", method, req, done.Error)
		}
		return reply, nil
	case <-time.After(testserver.Patience):
		return none, fmt.Errorf("%s(%+v) did not return in %v", method, req, testserver.Patience)
	}
}

// lock fails unless the key is granted.
func (p *process) lock(req LockRequest) (Grant, error) {
	grant, err := call[Grant](p, "Lock", req)
	if grant.Busy {
		err = fmt.Errorf("Lock(%+v) found the key busy", req)
	}
	return grant, err
}

func (p *process) unlock(grant Grant) error {
	_, err := call[struct{}](p, "Unlock", grant.ID)
	return err
}

// whilePaused runs work, which must pause in p, and runs meanwhile during that pause.
func (p *process) whilePaused(work, meanwhile func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	if _, err := call[struct{}](p, "AwaitPause", struct{}{}); err != nil {
		return errors.Join(err, <-done)
	}
	err := meanwhile()
	_, resumeErr := call[struct{}](p, "Resume", struct{}{})
	return errors.Join(err, resumeErr, <-done)
}
