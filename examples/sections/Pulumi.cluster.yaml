# yaml-language-server: $schema=../../stack.schema.json
# Binds the stack to one cluster, so that a run against any other cluster fails.
config:
  runbooks:cluster:
    kubeconfig: ~/.kube/config
    context: production
    id: 3e24fdaa-6d0b-4c1e-9a57-0f6c2b8d7e41 # kubectl get namespace kube-system -o jsonpath={.metadata.uid}
