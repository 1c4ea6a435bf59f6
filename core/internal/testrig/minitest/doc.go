// Package minitest has only a test: that the Redis back end conforms on miniredis, which
// users' own tests and the flash sale run it on.
package minitest
