# Functions of the kubectl scripts for the Applications in $TARGET_ENV.

# Overwrites a running sync, which is faster than stopping it, and unsafe.
resync() {
  kubectl -n "$TARGET_ENV" patch application "$@" --type merge \
    -p '{"operation":{"sync":{"prune":true},"retry":{"limit":5}},"status":{"operationState":null}}'
}

# Until Argo CD has compared the new release, it recreates deleted objects from the old release.
await_release() {
  kubectl -n "$TARGET_ENV" wait application "$@" --timeout=10m \
    --for=jsonpath='{.status.sync.comparedTo.sources[0].targetRevision}'=v2
}

# Uses one watch, because `kubectl wait` takes 0.2 s for each Application. $1 is the number of Applications.
await_all() {
  local -A ready=()
  local name state watch
  exec {watch}< <(exec kubectl -n "$TARGET_ENV" get applications --watch -o \
    jsonpath='{.metadata.name} {.status.sync.comparedTo.sources[0].targetRevision} {.status.sync.status} {.status.health.status}{"\n"}')
  while ((${#ready[@]} < $1)) && read -r -u $watch name state; do
    if [[ $state == "v2 Synced Healthy" ]]; then ready[$name]=1; else unset "ready[$name]"; fi
  done
  kill $!
}
