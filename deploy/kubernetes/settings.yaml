# What every version shares. Edit it, and apply it once. The rest goes in a secret:
#   kubectl create secret generic helix --from-literal=HELIX_STORE=postgresql://... \
#     --from-literal=ANTHROPIC_API_KEY=...
apiVersion: v1
kind: ConfigMap
metadata:
  name: helix
data:
  HELIX_APP: default
  # For owners to take turns, that cluster needs the dynamic config in docs/how-to/flow-control.md.
  HELIX_TEMPORAL: temporal-frontend:7233
  TEMPORAL_NAMESPACE: default
