apiVersion: v1
kind: Service
metadata:
  name: {{ include "skyeval.name" . }}
  labels: {{- include "skyeval.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "skyeval.selector" . | nindent 4 }}
    app.kubernetes.io/component: server
  ports:
    - {name: grpc, port: 11810, targetPort: grpc}
    - {name: http, port: 12810, targetPort: http}
