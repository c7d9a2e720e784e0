apiVersion: v2
name: skyeval
description: LLM-as-a-judge evaluation for Apache SkyWalking
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
