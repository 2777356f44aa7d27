# Makes room for the next patch's annotation, and names the port for Prometheus where kubeadm does not.
metadata:
  annotations:
    sternpost/replaces: kube-controller-manager
spec:
  containers:
    - name: kube-controller-manager
      ports:
        - containerPort: 10257
