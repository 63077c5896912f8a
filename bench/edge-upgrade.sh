#!/bin/bash
# The sandbox's upgrade with every fault known in advance: no sleeps, no checks, and maximum concurrency.
set -euo pipefail
source .env
source "$(dirname "$0")/argocd.sh"

fetch() {
  curl --silent --fail --noproxy '*' --resolve "tinkerbell-haproxy.$CLUSTER_FQDN:127.0.0.1" --remote-name \
    "${@:2}" "https://tinkerbell-haproxy.$CLUSTER_FQDN/tink-stack/$1"
}

retire_nginx() {
  kubectl delete validatingwebhookconfiguration ingress-nginx-admission --ignore-not-found --wait=false
  kubectl -n orch-boots delete service/ingress-nginx-controller --ignore-not-found --wait=false
  resync ingress-haproxy
  kubectl -n orch-infra delete ingress tinkerbell-nginx-ingress --ignore-not-found --wait=false
}

# Arguments: the namespace, the Jobs, then the Applications that declare the Jobs.
replace_jobs() {
  await_release "${@:3}"
  kubectl -n "$1" delete job $2 --ignore-not-found --wait=false
  resync "${@:3}"
}

# A second deletion, in the background, clears the finalizer without passing Kyverno's webhook.
delete_policy() {
  await_release "$2"
  kubectl delete clusterpolicy "restart-$1-deployment-on-secret-change" --ignore-not-found --wait=false
}

retire_nginx &
delete_policy mps kyverno-policies &
replace_jobs ns-label "namespace-label wait-istio-job" namespace-label wait-istio-job &
replace_jobs orch-iam "tenancy-api-mapping tenancy-datamodel" tenancy-api-mapping tenancy-datamodel &
{ delete_policy rps infra-external && replace_jobs orch-infra "migrate init-amt-vault-job" infra-core infra-external; } &
for repair in $(jobs -p); do wait "$repair"; done
await_all "$APPLICATIONS"

kubectl -n orch-infra rollout restart deployment dkam os-resource-manager
kubectl -n orch-infra rollout status deployment dkam os-resource-manager
# The old certificate is served, and fails the verification of the second download, until DKAM's build is done.
until fetch keys/Full_server.crt --insecure && fetch signed_ipxe.efi --cacert Full_server.crt; do :; done
fetch keys/db.der --cacert Full_server.crt
