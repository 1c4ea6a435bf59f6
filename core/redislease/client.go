package redislease

import (
	"context"
	"reflect"

	"github.com/redis/go-redis/v9"
)

// These match go-redis's clients, and types that embed them.
type (
	anyClient interface {
		Process(context.Context, redis.Cmder) error
	}
	serverClient  interface{ Options() *redis.Options }
	clusterClient interface {
		MasterForKey(ctx context.Context, key string) (*redis.Client, error)
		ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
		ReloadState(ctx context.Context)
	}
	ringClient  interface{ SetAddrs(map[string]string) }
	multiClient interface{ ActiveDatabaseID() int }
)

// maxWrappers bounds the search through wrappers, which may refer to each other.
const maxWrappers = 8

// keyMover returns the type of the Ring or MultiDBClient that client is or wraps,
// or nil. Those move keys to another server when they think that one is down.
//
// go-redis has no way to ask a wrapper for its client, so this looks at the types
// in its fields. A wrapper with several clients counts only if all of them move
// keys, since it may keep a Ring for other work.
func keyMover(client reflect.Value, depth int) reflect.Type {
	if implements[ringClient](client) || implements[multiClient](client) {
		return client.Type()
	}
	if depth == maxWrappers {
		return nil
	}
	var mover reflect.Type
	for _, inner := range wrappedClients(client) {
		if mover = keyMover(inner, depth+1); mover == nil {
			break
		}
	}
	return mover
}

// wrappedClients returns the clients that wrapper embeds or, if there are none,
// those in its named fields.
func wrappedClients(wrapper reflect.Value) []reflect.Value {
	if wrapper = reflect.Indirect(wrapper); wrapper.Kind() != reflect.Struct {
		return nil
	}
	var embedded, named []reflect.Value
	for field, value := range wrapper.Fields() {
		if value.Kind() == reflect.Interface {
			value = value.Elem()
		}
		switch {
		case isNil(value) || !implements[anyClient](value):
		case field.Anonymous:
			embedded = append(embedded, value)
		default:
			named = append(named, value)
		}
	}
	if len(embedded) > 0 {
		return embedded
	}
	return named
}

// implements reports whether v, or a pointer to it, implements the interface I.
func implements[I any](v reflect.Value) bool {
	want := reflect.TypeFor[I]()
	return v.Type().Implements(want) || reflect.PointerTo(v.Type()).Implements(want)
}

func isNil(v reflect.Value) bool { return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() }
