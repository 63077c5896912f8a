# yaml-language-server: $schema=../../stack.schema.json
# Stops an application that Argo CD manages, migrates its database, and starts the application again.
config:
  runbooks:procedures:
    migrate:
      token: CHG-1234
      overrides:
        - pause: { kind: Deployment, namespace: shop, name: web }
        - patch: { kind: Deployment, namespace: shop, name: web, set: { spec.replicas: 0 } }
      steps:
        - wait: { objects: [{ kind: Pod, namespace: shop, selector: app=web, for: delete }] }
        - job: { namespace: shop, fromCronJob: migrate }
  runbooks:gates:
    web:
      after: [procedures.migrate]
      objects: [{ kind: Deployment, namespace: shop, name: web }]
