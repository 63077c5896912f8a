# yaml-language-server: $schema=../../stack.schema.json
# Deploys Ironic through ironic-operator.
config:
  runbooks:ironic:
    namespace: openstack
    secret: osp-secret
    storageClass: local-storage
    openStackVersion: controlplane
    template:
      ironicConductors: [{ storageRequest: 10G }]
