#!/bin/sh
# Usage: in-namespace.sh COMMAND...
# Runs COMMAND in new network and mount namespaces, where every port is free and every address is local. The API server rejects
# loopback endpoints, so the upstreams use 198.18.0.0/15 there. /etc/hosts is a private copy, to which they add their names.
set -eu
if [ "${1-}" != --entered ]; then
  [ "$(id -u)" = 0 ] && user= || user=--map-root-user
  exec unshare $user --net --mount sh "$0" --entered "$@"
fi
shift
ip link set lo up
ip route add local 0.0.0.0/0 dev lo
replace_file() {
  copy=$(mktemp)
  echo "$2" >"$copy"
  chmod 644 "$copy"
  mount --bind "$copy" "$1"
  rm "$copy"
}
replace_file /etc/hosts "127.0.0.1 localhost"
replace_file /etc/resolv.conf "nameserver 127.0.0.1"
RUNBOOKS_NETWORK_NAMESPACE=true exec "$@"
