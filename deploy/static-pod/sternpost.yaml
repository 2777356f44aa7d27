# For /etc/kubernetes/manifests on each control plane node, after ../overlays/full has been applied.
# docs/operations.md gives the steps and their order.
apiVersion: v1
kind: Pod
metadata:
  name: sternpost
  namespace: kube-system
  labels:
    app.kubernetes.io/name: sternpost
    app.kubernetes.io/instance: full
spec:
  # The pod network may itself be waiting for the scheduler.
  hostNetwork: true
  priorityClassName: system-node-critical
  # The kubelet reads this number, since nothing resolves the class of a static pod.
  priority: 2000001000
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: sternpost
      # No image is published. Build ../Containerfile, and load it on the node or name your copy here.
      image: localhost/sternpost:0.1.0
      args:
        - --controllers=scheduler
        # Keep only those that are off in every kube-controller-manager.
        - --controllers=garbagecollector
        - --controllers=ttl,ttl-after-finished
        - --controllers=svm,storage-version-gc
        # Two attach-detach controllers can attach one disk twice. Add ours only once the stock one is off everywhere.
        # - --controllers=attachdetach
        - --kubeconfig=/etc/sternpost/kubeconfig
        - --authentication-kubeconfig=/etc/sternpost/kubeconfig
        - --authorization-kubeconfig=/etc/sternpost/kubeconfig
        - --bind-address=127.0.0.1
        # 10259 stays free for kube-scheduler, which comes back for upgrades.
        - --secure-port=10269
      ports:
        - {name: https, containerPort: 10269}
      livenessProbe:
        httpGet: {host: 127.0.0.1, path: /livez, port: https, scheme: HTTPS}
        timeoutSeconds: 15
        failureThreshold: 8
      readinessProbe:
        httpGet: {host: 127.0.0.1, path: /readyz, port: https, scheme: HTTPS}
        periodSeconds: 5
        timeoutSeconds: 15
      resources:
        requests: {cpu: 100m, memory: 128Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: credentials, mountPath: /etc/sternpost, readOnly: true}
  volumes:
    # A directory, since a mounted file would not show a renewed one that is moved into its place.
    - name: credentials
      hostPath: {path: /etc/kubernetes/sternpost, type: Directory}
