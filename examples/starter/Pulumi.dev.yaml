# yaml-language-server: $schema=../../stack.schema.json
# One file for each environment, named Pulumi.STACK.yaml. This file targets the sandbox:
#   npx runbook sandbox up && . .sandbox/activate
#   npx runbook up --stack dev
# Copy it for a real cluster before that first run, which adds the sandbox's encryption salt to it.
config:
  runbooks:cluster:
    kubeconfig: .sandbox/kubeconfig # A path, or the contents as a secret. Default: $KUBECONFIG
    # context: production # Required when the kubeconfig has several
  runbooks:edgeUpgrade:
    envFile: .sandbox/edge.env # TARGET_ENV and CLUSTER_FQDN; or set targetEnv and clusterFqdn here
    artifactsDir: out # The directory for Full_server.crt, db.der and signed_ipxe.efi
    allowAdmissionPause: true # Kyverno may be stopped for as long as a stuck policy needs
    bootAddress: 127.0.0.1 # Only because the sandbox's boot host has no name in DNS
  # runbooks:gates:
  #   ui:
  #     after: [edgeUpgrade] # Unordered entries run concurrently
  #     objects: [{ kind: Deployment, name: orch-ui/web-ui }]
