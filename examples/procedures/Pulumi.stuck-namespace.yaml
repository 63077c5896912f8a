# yaml-language-server: $schema=../../stack.schema.json
# Lets a terminating Namespace finish after its operator was uninstalled. docs/stuck-namespace.md explains each step.
config:
  runbooks:procedures:
    unblock:
      token: INC-2210
      steps:
        # Stops the procedure unless the Namespace is being deleted.
        - command:
            run: kubectl get namespace legacy --output 'jsonpath={.status.phase}' | grep Terminating
            idempotent: true
        - delete: { kind: APIService, names: [v1.metrics.queues.example.com] }
        - delete:
            kind: Queue.queues.example.com
            namespace: legacy
            selector: app=orders
            removeFinalizers: [queues.example.com/cleanup]
        - wait: { objects: [{ kind: Namespace, name: legacy, for: delete }] }
