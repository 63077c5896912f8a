# The stack for the sandbox: `npm run -s runbook -- sandbox up`, then `. .sandbox/activate`.
config:
  runbooks:cluster:
    kubeconfig: .sandbox/kubeconfig
  runbooks:edgeUpgrade:
    allowAdmissionPause: true
    artifactsDir: .sandbox/artifacts
    bootAddress: 127.0.0.1
    envFile: .sandbox/edge.env
