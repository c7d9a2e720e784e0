{{- define "skyeval.name" -}}
{{ ternary .Release.Name (printf "%s-skyeval" .Release.Name) (contains "skyeval" .Release.Name) }}
{{- end }}

{{- define "skyeval.selector" -}}
app.kubernetes.io/name: skyeval
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "skyeval.labels" -}}
{{ include "skyeval.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "skyeval.secret" -}}
{{ .Values.existingSecret | default (include "skyeval.name" .) }}
{{- end }}

{{/* Refuses values that would run, but not as meant. */}}
{{- define "skyeval.check" -}}
{{- with .Values }}
{{- if not .image.repository }}
  {{- fail "Set image.repository: build config/deploy/Dockerfile and push it to your registry." }}
{{- end }}
{{- if and .existingSecret .secrets }}
  {{- fail "Give existingSecret or secrets, not both." }}
{{- end }}
{{- if and .files (not .config) }}
  {{- fail "files are put beside config: set that too." }}
{{- end }}
{{- if and .tls.clientCertificates (not .tls.secretName) }}
  {{- fail "tls.clientCertificates needs tls.secretName." }}
{{- end }}
{{- $url := .secrets.SW_AI_EVALUATION_DATABASE_URL }}
{{- if eq .store "sqlite" }}
  {{- if or .workers.enabled .autoscaling.enabled (gt (int .server.replicas) 1) $url }}
    {{- fail "Replicas, workers, autoscaling and a database URL need store=postgresql." }}
  {{- end }}
{{- else if not (or .existingSecret (hasPrefix "postgres" (toString $url))) }}
  {{- fail "store=postgresql needs SW_AI_EVALUATION_DATABASE_URL, in existingSecret or in secrets." }}
{{- end }}
{{- range $name, $_ := .settings }}
  {{- if or (hasPrefix "SW_" $name) (hasPrefix "AI_" $name) (ne $name (upper $name)) }}
    {{- fail (printf "settings.%s: write names in capitals, without SW_AI_EVALUATION_. Other variables go in secrets or extraEnv." $name) }}
  {{- else if has $name (list "API_TOKEN" "DATABASE_URL" "KAFKA_PASSWORD") }}
    {{- fail (printf "settings.%s is secret: put SW_AI_EVALUATION_%s in existingSecret or in secrets." $name $name) }}
  {{- else if has $name (list "ROLE" "CONFIG" "GRPC_LISTEN" "HTTP_LISTEN" "TLS_CERT" "TLS_KEY" "TLS_CLIENT_CA") }}
    {{- fail (printf "settings.%s is set by the chart: see workers, config and tls." $name) }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The variables of every role: all need the judge, for calls to the API. */}}
{{- define "skyeval.env" -}}
{{- $settings := deepCopy .Values.settings }}
{{- if .Values.config }}
  {{- $_ := set $settings "CONFIG" "/etc/skyeval/ai-evaluation.yml" }}
{{- end }}
{{- if .Values.tls.secretName }}
  {{- $_ := merge $settings (dict "TLS_CERT" "/etc/skyeval-tls/tls.crt" "TLS_KEY" "/etc/skyeval-tls/tls.key") }}
{{- end }}
{{- if .Values.tls.clientCertificates }}
  {{- $_ := set $settings "TLS_CLIENT_CA" "/etc/skyeval-tls/ca.crt" }}
{{- end -}}
- name: SW_AI_EVALUATION_DATABASE_URL
{{- if eq .Values.store "sqlite" }}
  value: sqlite:////data/skyeval.db
{{- else }}
  {{- /* By its key, so that a pod with no URL does not start, and so cannot fall back to a store of its own. */}}
  valueFrom:
    secretKeyRef: {name: {{ include "skyeval.secret" . | quote }}, key: SW_AI_EVALUATION_DATABASE_URL}
{{- end }}
{{- range $name, $value := .Values.judge }}
{{- if $value }}
- {name: AI_EVALUATION_{{ upper $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
{{- range $name, $value := $settings }}
{{- /* Helm would print 20000000 as 2e+07. */}}
{{- $text := kindIs "float64" $value | ternary (toJson $value) (join "," $value) }}
- {name: SW_AI_EVALUATION_{{ $name }}, value: {{ quote $text }}}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "skyeval.probe" -}}
{{- if .tls.clientCertificates -}}
tcpSocket: {port: http}
{{- else -}}
httpGet: {path: {{ .path }}, port: http, scheme: {{ empty .tls.secretName | ternary "HTTP" "HTTPS" }}}
{{- end }}
timeoutSeconds: 5
{{- end }}
