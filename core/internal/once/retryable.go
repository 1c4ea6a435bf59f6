package once

import "slices"

type retryable struct{ error }

func (r *retryable) Unwrap() error { return r.error }

// Retryable marks err as meaning that nothing happened.
func Retryable(err error) error { return &retryable{err} }

type spent struct{ error }

func (s *spent) Unwrap() error { return s.error }

// Spend hides the Retryable marks in err, once they have freed their key. That nothing
// happened in one function says nothing about another, which called it and passes
// its error on.
func Spend(err error) error { return &spent{err} }

// IsRetryable reports whether err has a Retryable mark that is not spent.
func IsRetryable(err error) bool {
	switch err := err.(type) { //nolint:errorlint // this is the walk through the tree
	case *retryable:
		return true
	case *spent:
		return false
	case interface{ Unwrap() error }:
		return IsRetryable(err.Unwrap())
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(err.Unwrap(), IsRetryable)
	}
	return false
}
