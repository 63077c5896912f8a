# yaml-language-server: $schema=../../stack.schema.json
config:
  runbooks:cluster:
    context: staging # In $KUBECONFIG, which CI sets to read-only credentials for a preview
  runbooks:edgeUpgrade:
    targetEnv: staging
    clusterFqdn: staging.example.com
  runbooks:gates: {} # Enables the default gates
