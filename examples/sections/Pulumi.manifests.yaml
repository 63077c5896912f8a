# yaml-language-server: $schema=../../stack.schema.json
# Applies Kubernetes manifests. Requires npm install @pulumi/kubernetes.
config:
  runbooks:manifests:
    maintenance:
      namespace: maintenance
      files: [maintenance.yaml]
      objects:
        - apiVersion: v1
          kind: ConfigMap
          metadata: { name: banner }
          data: { text: Back at noon }
