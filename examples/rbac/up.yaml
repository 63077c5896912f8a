# For an update of edgeUpgrade, applications, webhookRemovals, restarts, certificates and gates. Add the kinds that
# your other entries write: a preview with this role lists every permission that is missing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: runbooks-up
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [pulumi-runbooks]
    verbs: [get, patch, delete]
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, create, patch, delete]
  - apiGroups: [""] # Optional: an Event for each change
    resources: [events]
    verbs: [create]
  - apiGroups:
      ["", apps, batch, networking.k8s.io, admissionregistration.k8s.io, argoproj.io, kyverno.io, cert-manager.io]
    resources:
      - applications
      - certificates
      - clusterpolicies
      - daemonsets
      - deployments
      - ingressclasses
      - ingresses
      - issuers
      - jobs
      - mutatingwebhookconfigurations
      - serviceaccounts
      - services
      - statefulsets
      - validatingwebhookconfigurations
    verbs: [get, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io] # The RBAC objects of a retired ingress controller
    resources: [clusterroles, clusterrolebindings, roles, rolebindings]
    verbs: [get, delete]
