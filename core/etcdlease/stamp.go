package etcdlease

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// A stamp is the create revision of a marker that all readers of a key share.
// The marker is written only while the key has no exclusive ticket, and the
// transaction that creates such a ticket deletes it. So if the same marker is
// still there, no writer has come. It expires with its last reader's lease.

func (s *session) Stamp(ctx context.Context, key string) (stamp int64, err error) {
	marker := s.names.stamp(key)
	err = s.leases.use(ctx, 1, func(l *etcdLease) error {
		onOtherLease := clientv3.Compare(clientv3.LeaseValue(marker), "!=", l.id)
		resp, err := s.kv.Txn(ctx).If(createdAt(s.names.conflicting(key, shared), 0).WithPrefix()).Then(
			when(onOtherLease, clientv3.OpPut(marker, "", clientv3.WithLease(l.id))),
			clientv3.OpGet(marker),
		).Commit()
		if err != nil || !resp.Succeeded {
			return err
		}
		for _, kv := range resp.Responses[1].GetResponseRange().GetKvs() {
			stamp = kv.CreateRevision
		}
		return nil
	})
	if err != nil {
		return 0, s.explain("stamp", err)
	}
	return stamp, nil
}

func (s *session) Validate(ctx context.Context, key string, stamp int64) (bool, error) {
	resp, err := s.kv.Get(ctx, s.names.stamp(key))
	if err != nil {
		return false, s.explain("validate", err)
	}
	return len(resp.Kvs) == 1 && resp.Kvs[0].CreateRevision == stamp, nil
}
