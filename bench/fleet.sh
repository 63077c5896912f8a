#!/bin/bash
# Joins the clusters named on standard input with kubectl, 8 at a time, and makes the checks that ManagedClusters makes.
set -euo pipefail

join_cluster() {
  set -euo pipefail
  local name=$1 prefix=system:open-cluster-management: found agents=() approve=()
  found=$(kubectl get csr -l "open-cluster-management.io/cluster-name=$name" -o \
    'jsonpath={range .items[*]}{.metadata.name} {.spec.signerName} {.spec.username} {.spec.groups} {.spec.request}{"\n"}{end}')
  while read -r csr signer user groups request; do
    [[ $signer == kubernetes.io/kube-apiserver-client && $user == system:bootstrap:* ]] || continue
    [[ $groups == *'"system:bootstrappers:managedcluster"'* ]] || continue
    subject=$(base64 -d <<<"$request" | openssl req -noout -subject -nameopt compat)
    [[ $subject =~ ^subject=/O=$prefix$name(/O=${prefix}managed-clusters)?/CN=$prefix$name:([^:/]+)$ ]] || continue
    agents+=("${BASH_REMATCH[2]}") approve+=("$csr")
  done <<<"$found"
  [[ ${#agents[@]} == 1 ]] || { echo "$name has ${#agents[@]} agents" >&2; return 1; }

  kubectl certificate approve "${approve[@]}"
  # The first call creates and accepts the cluster, and the second waits for the last of the three conditions.
  kubectl create --validate=false -f - <<YAML
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: $name
  labels: { region: west, cluster.open-cluster-management.io/clusterset: edge }
  annotations: { example.com/agent: "${agents[0]}" }
spec:
  hubAcceptsClient: true
  managedClusterClientConfigs: [{ url: "https://$name.example.com" }]
  taints: [{ key: example.com/new, effect: NoSelectIfNew }]
YAML
  kubectl wait "managedcluster/$name" --for=condition=ManagedClusterConditionAvailable --timeout=10m
}

export -f join_cluster
xargs -P 8 -n 1 bash -c 'join_cluster "$0"'
