package batch

import "errors"

// Split marks an error from a batch's function as meaning that nothing was
// committed, and that one of the inputs may be to blame. Each half of the batch
// then runs by itself, in order and under the same guard, until only the guilty
// inputs fail. The result matches err and has its text. Split(nil) is nil.
//
// One guilty input among n costs about 2·log₂(n) more runs. An error that every
// input meets, such as a database that is down, costs 2n: don't mark those.
func Split(err error) error {
	if err == nil {
		return nil
	}
	return &splitMark{error: err}
}

// A splitMark that is spent hides the marks inside it. Callers get such an error,
// since a batch's function that passes it on may have committed work of its own.
type splitMark struct {
	error
	spent bool
}

func (m *splitMark) Unwrap() error { return m.error }

func isSplit(err error) bool {
	mark, ok := errors.AsType[*splitMark](err)
	return ok && !mark.spent
}
