package lag

import (
	"io"
	"net"
	"testing"
	"time"
)

func TestProxyDelaysAndKeepsEveryByte(t *testing.T) {
	const delay, message = 20 * time.Millisecond, "there and back"
	server, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	go func() {
		if conn, err := server.Accept(); err == nil {
			_, _ = io.CopyN(conn, conn, int64(len(message)))
			_ = conn.Close()
		}
	}()
	proxy := Start(delay)
	defer proxy.Close()
	addr, err := proxy.Front(server.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	client, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	sent := time.Now()
	if _, err := io.WriteString(client, message); err != nil {
		t.Fatal(err)
	}
	reply, err := io.ReadAll(client)
	if string(reply) != message || err != nil {
		t.Errorf("got %q, %v; want %q", reply, err, message)
	}
	if took := time.Since(sent); took < delay {
		t.Errorf("the round trip took %v, want at least %v", took, delay)
	}
}
