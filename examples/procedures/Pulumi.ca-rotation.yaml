# yaml-language-server: $schema=../../stack.schema.json
# Replaces a CA while every client trusts every server. docs/ca-rotation.md explains each step.
config:
  runbooks:procedures:
    rotate:
      token: ca-2027
      steps:
        - patch:
            kind: ConfigMap
            namespace: shop
            name: trust-bundle
            set:
              data.ca.crt: { fromStack: pki, output: oldAndNewCa }
        - restart: { namespace: shop, deployments: [web] }
        - patch:
            kind: Secret
            namespace: shop
            name: api-tls
            set:
              stringData.tls.crt: { fromStack: pki, output: apiCertificate }
              stringData.tls.key: { fromStack: pki, output: apiKey }
        - restart: { namespace: shop, deployments: [api] }
        - patch:
            kind: ConfigMap
            namespace: shop
            name: trust-bundle
            set:
              data.ca.crt: { fromStack: pki, output: newCa }
        - restart: { namespace: shop, deployments: [web] }
