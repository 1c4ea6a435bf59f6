// Package txtest tests core.Transactional and middleware.WithTransaction on real
// databases, through every adapter. It is a module of its own, so that sqllease
// depends on no web framework.
package txtest
