apiVersion: v2
name: decant
description: A Kubernetes controller that takes nodes out of service
type: application
# A release sets both to its tag.
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.29.0-0"
