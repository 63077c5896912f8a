# yaml-language-server: $schema=../../stack.schema.json
config:
  runbooks:cluster:
    context: production
  runbooks:commands:
    backup:
      run: velero backup create "before-$RELEASE" --wait
      env: { RELEASE: v2 }
  runbooks:edgeUpgrade:
    after: [commands.backup]
    targetEnv: production
    clusterFqdn: edge.example.com
    allowAdmissionPause: false # The other defaults still apply
  runbooks:gates:
    ui: { stableFor: 1m }
