# yaml-language-server: $schema=../../stack.schema.json
config:
  runbooks:cluster:
    context: production
  runbooks:procedures:
    widgets-v1:
      token: v1
      steps:
        - migrateStorageVersion: { crd: widgets.example.com, version: v1 }
