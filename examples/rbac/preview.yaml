# For a preview. It can change nothing, but it can read Secrets: certificates, restarts and gates depend on them.
# An Application can own an object of any kind, so no shorter list of kinds fits every cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: runbooks-preview
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list] # Not get, which on some subresources, such as nodes/proxy, is enough to run commands.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
