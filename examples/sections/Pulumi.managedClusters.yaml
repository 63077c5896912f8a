# yaml-language-server: $schema=../../stack.schema.json
# Registers two clusters with an Open Cluster Management hub.
config:
  runbooks:managedClusters:
    defaults: { clusterSet: edge }
    clusters:
      oslo: { labels: { region: north } }
      lab: {}
