# Sourced by each script in this folder. It moves to the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# tools is where the install step puts what Debian does not have.
tools=${TIERLOCK_TOOLS:-/var/tmp/tierlock-tools}
root_module=$(go list -m)

# Builds on a cold cache take a quarter less time with fewer collections and no debug information.
GOFLAGS="$(go env GOFLAGS) -gcflags=all=-dwarf=false"
export GOFLAGS GOGC=400

fail() {
	echo "$*" >&2
	exit 1
}

# other_modules prints the folder of every Go module but the root.
other_modules() {
	git ls-files --cached --others --exclude-standard '*/go.mod' | xargs dirname
}

# each_module runs a command in the folder of every Go module.
each_module() {
	local folders folder
	folders=$(other_modules)
	for folder in . $folders; do
		echo "-- $folder: $*"
		(cd "$folder" && "$@")
	done
}
