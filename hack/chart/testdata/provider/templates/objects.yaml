apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  template:
    spec:
      containers:
        - name: main
          env:
            - {name: MEMORY_LIMIT, valueFrom: {resourceFieldRef: {containerName: main, resource: limits.memory}}}
            {{- if .Values.controller.settings.provisionMode }}
            - {name: PROVISION_MODE, value: {{ .Values.controller.settings.provisionMode }}}
            {{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  name: hook
  annotations: {helm.sh/hook: {{ .Values.hook }}}
