# Makes room for the next patch's annotation, and names the port for Prometheus where kubeadm does not.
metadata:
  annotations:
    sternpost/replaces: kube-scheduler
spec:
  containers:
    - name: kube-scheduler
      ports:
        - containerPort: 10259
