# `kubeadm upgrade` renews a component's certificate only if its manifest changes, so the stock image's tag must stay in it.
- op: copy
  from: /spec/containers/0/image
  path: /metadata/annotations/sternpost~1replaces
- op: replace
  path: /spec/containers/0/image
  value: localhost/sternpost:0.1.0
