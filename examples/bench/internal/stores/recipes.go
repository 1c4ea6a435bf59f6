package stores

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/tierlock/tierlock/examples/internal/child"
)

// A recipe runs a server in a new folder, for which {dir} stands in arguments.
type recipe struct {
	Files    map[string]string
	Commands [][]string     // the last is the server
	Stop     syscall.Signal // ends a command at once, with its children
}

var recipes = map[Kind]func(ports [2]string) (recipe, error){
	Etcd: func(ports [2]string) (recipe, error) {
		etcd, err := find("etcd")
		client, peer := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1]
		return recipe{Stop: syscall.SIGKILL, Commands: [][]string{{
			etcd, "--data-dir={dir}/data", "--logger=zap", "--log-level=error",
			"--listen-client-urls=" + client, "--advertise-client-urls=" + client,
			"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
		}}}, err
	},
	ZooKeeper: func(ports [2]string) (recipe, error) {
		const jar = "/usr/share/java/zookeeper.jar"
		if _, err := os.Stat(jar); err != nil {
			return recipe{}, &exec.Error{Name: jar, Err: exec.ErrNotFound}
		}
		java, err := find("java")
		return recipe{
			Stop: syscall.SIGKILL,
			Files: map[string]string{"zoo.cfg": "dataDir=./data\ntickTime=2000\nmaxClientCnxns=0\nadmin.enableServer=false\n" +
				"clientPortAddress=127.0.0.1\nclientPort=" + ports[0]},
			Commands: [][]string{{
				java, "-XX:-UsePerfData", "-cp", jar, "org.apache.zookeeper.server.ZooKeeperServerMain", "{dir}/zoo.cfg",
			}},
		}, err
	},
	PostgreSQL: func(ports [2]string) (recipe, error) {
		initdb, err := find("initdb", "/usr/lib/postgresql/*/bin")
		// SIGKILL would leave shared memory behind.
		return recipe{Stop: syscall.SIGQUIT, Commands: [][]string{
			{initdb, "--pgdata={dir}/data", "--username=bench", "--auth=trust", "--no-locale", "--no-sync"},
			{filepath.Join(filepath.Dir(initdb), "postgres"), "-D", "{dir}/data", "-h", "127.0.0.1", "-p", ports[0],
				"-k", "", "-N", maxConnections},
		}}, err
	},
	MySQL: func(ports [2]string) (recipe, error) {
		install, err := find("mariadb-install-db")
		if err != nil {
			return recipe{}, err
		}
		server, err := find("mariadbd", "/usr/sbin")
		return recipe{Stop: syscall.SIGKILL, Commands: [][]string{
			{install, "--no-defaults", "--datadir={dir}/data", "--auth-root-authentication-method=normal", "--skip-name-resolve"},
			{server, "--no-defaults", "--datadir={dir}/data", "--socket=socket", "--bind-address=127.0.0.1",
				"--port=" + ports[0], "--skip-name-resolve", "--max-connections=" + maxConnections},
		}}, err
	},
}

// The SQL servers' own locks need a connection for each waiter, and each Locker of a fleet has a pool.
const maxConnections = "1000"

// find looks for a program on PATH, and then where Debian hides it.
func find(program string, folders ...string) (string, error) {
	path, err := exec.LookPath(program)
	if err == nil {
		return path, nil
	}
	for _, folder := range folders {
		if paths, _ := filepath.Glob(filepath.Join(folder, program)); len(paths) > 0 {
			return slices.Max(paths), nil
		}
	}
	return "", err
}

const keeperRole = "store"

// The keeper is a process of its own, so that it can clear up even after the
// benchmark is killed.
func init() { child.Play(keeperRole, keep) }

func keep(ctx context.Context, arg string) error {
	var r recipe
	if err := json.Unmarshal([]byte(arg), &r); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "tierlock-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	owner, err := disown(dir)
	if err != nil {
		return err
	}
	for name, text := range r.Files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	for _, argv := range r.Commands {
		for i := range argv {
			argv[i] = strings.ReplaceAll(argv[i], "{dir}", dir)
		}
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "TMPDIR="+dir)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: owner}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, r.Stop) }
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", argv[0], err)
		}
	}
	return nil
}

// disown gives dir to nobody if we are root, as whom the SQL servers won't run.
func disown(dir string) (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, _ := strconv.Atoi(nobody.Uid) // always decimal on Unix
	gid, _ := strconv.Atoi(nobody.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, os.Chown(dir, uid, gid)
}
