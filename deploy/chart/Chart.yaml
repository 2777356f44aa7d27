apiVersion: v2
name: sternpost
description: Sternpost beside Kubernetes' own components, as a shadow, a second scheduler or single controllers
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
