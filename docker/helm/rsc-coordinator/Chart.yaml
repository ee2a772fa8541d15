apiVersion: v2
name: rsc-coordinator
description: The coordinators of Redis Stream Coordinator, as one Raft cluster
type: application
version: 0.2.0
appVersion: 0.2.0
# The first with a pod's ordinal as a label.
kubeVersion: ">=1.28.0-0"
