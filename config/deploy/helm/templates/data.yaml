{{- if .Values.secrets }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "skyeval.name" . }}
  labels: {{- include "skyeval.labels" . | nindent 4 }}
data:
  {{- range $name, $value := .Values.secrets }}
  {{ $name }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
{{- if .Values.config }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "skyeval.name" . }}
  labels: {{- include "skyeval.labels" . | nindent 4 }}
data: {{- merge (dict "ai-evaluation.yml" .Values.config) .Values.files | toYaml | nindent 2 }}
{{- end }}
{{- if and (eq .Values.store "sqlite") (not .Values.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "skyeval.name" . }}
  labels: {{- include "skyeval.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.volume.size }}}
{{- end }}
