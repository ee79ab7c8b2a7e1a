apiVersion: v2
name: sglang-exporter
description: Monitoring for SGLang, with one exporter a node, alert rules and Grafana boards
version: 0.2.0
appVersion: 0.2.0
