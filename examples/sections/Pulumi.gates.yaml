# yaml-language-server: $schema=../../stack.schema.json
# Waits until objects are ready, and outputs a field.
config:
  runbooks:gates:
    web:
      objects:
        - { kind: Deployment, name: shop/web }
        - { kind: Service, name: shop/web, outputs: { address: ".status.loadBalancer.ingress[0].ip" } }
      stableFor: 30s
