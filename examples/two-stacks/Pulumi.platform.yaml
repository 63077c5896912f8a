# yaml-language-server: $schema=../../stack.schema.json
# Waits for the database, and outputs its address and, as a secret, its password.
config:
  runbooks:gates:
    database:
      objects:
        - { kind: Service, name: platform/postgres, for: [create], outputs: { address: .spec.clusterIP } }
        - { kind: Secret, name: platform/postgres, outputs: { password: .data.password } }
