# For a stack that is limited to one namespace and sets cluster.stateNamespace to it: gates, certificates, patches,
# absent and restarts. A RoleBinding to the built-in role `admin` also works. Apply it with kubectl -n NAMESPACE.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: runbooks-namespace
rules:
  - apiGroups: [""] # In a Role this covers only its own Namespace, whose UID identifies the cluster.
    resources: [namespaces]
    verbs: [get]
  - apiGroups: ["*"] # Can be narrowed to the kinds that the entries name. `absent` also reads their dependents.
    resources: ["*"]
    verbs: [list, watch]
  # A stack of only gates and certificates needs none of the rules below.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [pulumi-runbooks]
    verbs: [get, patch]
  - apiGroups: [""] # `patches` keeps previous values in Secrets.
    resources: [secrets]
    verbs: [get, create, patch, delete]
  - apiGroups: [""] # Optional: the run history, and an Event for each change
    resources: [configmaps, events]
    verbs: [create]
  - apiGroups: [apps] # To migrate a 0.2.0 patch of a StatefulSet or DaemonSet. The role `admin` lacks this rule.
    resources: [controllerrevisions]
    verbs: [get, patch]
  - apiGroups: ["", apps, batch] # The kinds that the entries write
    resources: [configmaps, services, deployments, replicasets, statefulsets, daemonsets, jobs]
    verbs: [get, patch, delete]
