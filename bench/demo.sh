#!/bin/sh
# demo.sh BUILD_DIR TCLSH - run both workloads, embedded and on a private daemon, then clean up.
set -eu

build=$(cd "$1" && pwd)
tclsh=$2
bench=$(dirname "$0")
scale=${DEMO_SCALE:-10}
seconds=${DEMO_SECONDS:-4}
parts=${DEMO_PARTS:-20000}
runs=${DEMO_RUNS:-10}
export TCLLIBPATH="{$build/lib}"

# /tmp is often held in memory, where a flush costs nothing.
scratch=$(mktemp -d "${TMPDIR:-/var/tmp}/tp-demo.XXXXXX")
daemon=
finish() {
    if [ -n "$daemon" ]; then
        kill "$daemon" 2>/dev/null || :
        wait "$daemon" || :
    fi
    rm -rf "$scratch"
}
trap finish EXIT
trap 'exit 1' HUP INT PIPE TERM

mkfifo "$scratch/ready"
"$build/bin/tpserver" --dir "$scratch/served" >"$scratch/ready" 2>"$scratch/log" &
daemon=$!
exec 3<"$scratch/ready"
if ! read -r _ remote <&3; then
    cat "$scratch/log" >&2
    exit 1
fi
embedded=file:$scratch/embedded

run() {
    script=$1
    shift
    echo
    "$tclsh" "$bench/$script.tcl" "$@"
}

run tpcb "$embedded" -scale "$scale" -seconds "$seconds"
run tpcb "$remote" -scale "$scale" -seconds "$seconds"
run tpcb "$remote" -scale "$scale" -seconds "$seconds" -clients 16
run oo1 "$embedded" -parts "$parts" -runs "$runs"
run oo1 "$remote" -parts "$parts" -runs "$runs"
run oo1 "$remote" -parts "$parts" -runs "$runs" -mode cached
