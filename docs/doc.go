// Package docs has only tests, which keep the manual in this folder true to the code.
package docs
