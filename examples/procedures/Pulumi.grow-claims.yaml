# yaml-language-server: $schema=../../stack.schema.json
config:
  runbooks:cluster:
    context: production
  runbooks:procedures:
    grow-claims:
      token: 20Gi
      forEach: { kind: PersistentVolumeClaim, namespace: shop, selector: app=db }
      steps:
        - patch:
            kind: PersistentVolumeClaim
            namespace: shop
            name: ${item.name}
            set: { spec.resources.requests.storage: 20Gi }
        - wait:
            objects:
              - kind: PersistentVolumeClaim
                namespace: shop
                name: ${item.name}
                for: jsonpath={.status.capacity.storage}=20Gi
    grow-template:
      token: 20Gi
      after: [procedures.grow-claims]
      steps:
        - recreate:
            kind: StatefulSet
            namespace: shop
            name: db
            set:
              spec.volumeClaimTemplates[0].spec.resources.requests.storage: 20Gi
        - wait:
            objects: [{ kind: StatefulSet, namespace: shop, name: db }]
