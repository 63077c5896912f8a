# yaml-language-server: $schema=../../stack.schema.json
# These objects must not exist.
config:
  runbooks:absent:
    old-policies:
      kind: ClusterPolicy
      names: [restart-on-secret-change]
