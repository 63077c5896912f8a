# yaml-language-server: $schema=../../stack.schema.json
# Moves an edge orchestrator from ingress-nginx to HAProxy.
config:
  runbooks:edgeUpgrade:
    targetEnv: edge
    clusterFqdn: edge.example.com
    artifactsDir: out
    allowAdmissionPause: true
