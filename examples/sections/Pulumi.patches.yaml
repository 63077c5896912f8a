# yaml-language-server: $schema=../../stack.schema.json
# Changes fields of an existing object, and restores them on destroy.
config:
  runbooks:patches:
    dns:
      kind: Deployment
      namespace: kube-system
      name: coredns
      set: { spec.replicas: 3 }
