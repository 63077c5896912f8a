apiVersion: v1
kind: Namespace
metadata:
  name: maintenance
---
apiVersion: v1
kind: Service
metadata:
  name: page
spec:
  selector: { app: page }
  ports: [{ port: 80 }]
