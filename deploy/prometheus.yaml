# For a Prometheus in the cluster, whose account may list and watch pods in kube-system, and get the URL /metrics.
# kubeadm's components listen only on loopback, until their `extraArgs` set `bind-address` to 0.0.0.0.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: sternpost
    scheme: https
    authorization:
      credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token
    # As the stock components' are, the certificate is self-signed unless --tls-cert-file gives one.
    tls_config: {insecure_skip_verify: true}
    kubernetes_sd_configs:
      - role: pod
        # Whoever can make a pod in these can be sent the token.
        namespaces: {names: [kube-system]}
    relabel_configs:
      # A static pod that kubeadm has patched, or a Deployment's pod.
      - action: keep
        source_labels: [__meta_kubernetes_pod_annotationpresent_sternpost_replaces, __meta_kubernetes_pod_label_app_kubernetes_io_name]
        regex: true;.*|.*;sternpost
      - {action: keep, source_labels: [__meta_kubernetes_pod_phase], regex: Running}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
      # A shadow must neither raise the alerts nor hide that the real replicas are gone.
      - {source_labels: [__meta_kubernetes_pod_label_sternpost_shadow], regex: "true", target_label: job, replacement: sternpost-shadow}
