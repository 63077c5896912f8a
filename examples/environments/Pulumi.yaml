# yaml-language-server: $schema=../../stack.schema.json
name: runbooks
description: Cluster runbooks as desired state
main: index.ts
runtime:
  name: nodejs
  options:
    typescript: false # Node strips the types itself, and starts faster than ts-node.
config:
  runbooks:defaults:
    value:
      edgeUpgrade:
        allowAdmissionPause: true
        neverReplace: [orch-infra/migrate]
        timeout: 30m
      gates:
        ui:
          after: [edgeUpgrade]
          objects: [{ kind: Deployment, name: orch-ui/web-ui }]
          timeout: 5m
