apiVersion: v2
name: provider
version: 0.1.0
