# yaml-language-server: $schema=../../stack.schema.json
# Restarts the frontend Deployments two at a time, once for each value of the token.
config:
  runbooks:procedures:
    restart-frontends:
      token: CHG-2041
      forEach: { kind: Deployment, namespace: shop, selector: tier=frontend, maxUnavailable: 2 }
      steps:
        - restart: { namespace: shop, deployments: ["${item.name}"] }
