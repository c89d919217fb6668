#!/bin/sh
# Runs a command in a network namespace that has only loopback. Where the system allows none, it says so and runs the command as it is.
#
# usage: hack/loopback-only.sh COMMAND [ARG...]
set -eu

for user in "" --map-root-user; do
  if unshare $user --net ip link set lo up 2>/dev/null; then
    exec unshare $user --net sh -ec 'ip link set lo up; exec "$@"' sh "$@"
  fi
done
echo "No network namespace is available (it takes Linux, unshare and ip): running on the host's network." >&2
exec "$@"
