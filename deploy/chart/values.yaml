# A shadow compares its decisions with the cluster's. Its roles allow no write.
shadow: true

# Names or aliases from docs/controllers.md. A shadow without any has those of `sternpost --shadow`.
controllers: []

# Lets a shadow follow custom resources and Secrets. RBAC cannot grant metadata alone, so it can then read their contents.
readEverything: false

# The fields of a KubeSchedulerConfiguration. Without `profiles`, a shadow follows default-scheduler, and a real
# scheduler places the pods that have `schedulerName: sternpost`.
schedulerConfig: {}

extraArgs: []

# No image is published. Load the one from `cargo xtask image` on the nodes, or name your copy here.
image:
  repository: localhost/sternpost
  tag: "" # The chart's appVersion
imagePullSecrets: []

replicas: null # 1 for a shadow, and otherwise 2
priorityClassName: null # None for a shadow, and otherwise system-cluster-critical

# A throttled leader can lose its Lease, so there are no limits.
resources:
  requests: {cpu: 100m, memory: 128Mi}

podAnnotations: {}
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
