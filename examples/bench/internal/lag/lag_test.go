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
	proxy, err := Start(server.Addr().String(), delay)
	if err != nil {
		t.Fatal(err)
	}
	defer proxy.Close()
	client, err := net.Dial("tcp", proxy.Addr())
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
