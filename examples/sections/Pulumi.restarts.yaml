# yaml-language-server: $schema=../../stack.schema.json
# Restarts a workload whenever the contents of its Secret change.
config:
  runbooks:restarts:
    web:
      namespace: shop
      deployments: [web]
      secrets: [database]
