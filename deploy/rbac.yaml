# Lets every node read the one EndpointSlice that lists the apiservers, for `discovery.kubernetes`.
# Without it a kubelet's certificate can still read the older Endpoints object, and apilb uses that.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apilb-discovery
  namespace: default
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apilb-discovery
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: apilb-discovery
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
