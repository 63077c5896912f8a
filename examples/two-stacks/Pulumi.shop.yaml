# yaml-language-server: $schema=../../stack.schema.json
# Passes the database's address and password to an application, on the same cluster as the platform stack.
config:
  runbooks:cluster:
    id: { fromStack: platform, output: cluster.id }
  runbooks:patches:
    address:
      kind: ConfigMap
      namespace: shop
      name: settings
      set:
        data.database: { fromStack: platform, output: gates.database.address }
    password:
      kind: Secret
      namespace: shop
      name: database
      set:
        stringData.password: { fromStack: platform, output: gates.database.password }
