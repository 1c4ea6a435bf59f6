# Sourced by each script in this folder. It moves to the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# tools is where the install step puts what Debian does not have.
tools=${TIERLOCK_TOOLS:-/var/tmp/tierlock-tools}
root_module=$(go list -m)

fail() {
	echo "$*" >&2
	exit 1
}

# each_module runs a command in the folder of every Go module.
each_module() {
	local files file
	files=$(git ls-files --cached --others --exclude-standard go.mod '*/go.mod')
	[ -n "$files" ] || fail "Found no go.mod."
	for file in $files; do
		echo "-- $(dirname "$file"): $*"
		(cd "$(dirname "$file")" && "$@")
	done
}
