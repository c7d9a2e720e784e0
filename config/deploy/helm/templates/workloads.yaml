{{- include "skyeval.check" . }}
{{- $values := .Values }}
{{- $shared := eq $values.store "postgresql" }}
{{- $roles := $values.workers.enabled | ternary (dict "server" "ingest" "workers" "judge") (dict "server" "all") }}
{{- range $component, $role := $roles }}
{{- $pods := get $values $component }}
{{- $name := printf "%s-%s" (include "skyeval.name" $) $component }}
{{- $selector := set (include "skyeval.selector" $ | fromYaml) "app.kubernetes.io/component" $component }}
{{- $scaled := and $values.autoscaling.enabled (ne $role "ingest") }}
{{- $class := $pods.priorityClassName }}
{{- if and $values.priorityClasses (not $class) }}
{{- $class = printf "%s-%s" $.Release.Namespace $name }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $class }}
  labels: {{- include "skyeval.labels" $ | nindent 4 }}
value: {{ int $pods.priority }}
preemptionPolicy: Never
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "skyeval.labels" $ | nindent 4 }}
spec:
  {{- if not $scaled }}
  replicas: {{ kindIs "invalid" $pods.replicas | ternary (ternary 2 1 $shared) $pods.replicas }}
  {{- end }}
  strategy:
    {{- if $shared }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ toJson $selector }}
      annotations:
        checksum/secrets: {{ toJson $values.secrets | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "12810"
        prometheus.io/scheme: {{ empty $values.tls.secretName | ternary "http" "https" }}
        {{- with $values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- with $class }}
      priorityClassName: {{ . }}
      {{- end }}
      terminationGracePeriodSeconds: 50
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with $values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson $pods.nodeSelector }}
      tolerations: {{ toJson $pods.tolerations }}
      affinity: {{ toJson $pods.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ toJson $selector }}
      containers:
        - name: skyeval
          image: "{{ $values.image.repository }}:{{ $values.image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ $values.image.pullPolicy }}
          ports:
            - {name: grpc, containerPort: 11810}
            - {name: http, containerPort: 12810}
          {{- if or $values.existingSecret $values.secrets }}
          envFrom:
            - secretRef: {name: {{ include "skyeval.secret" $ | quote }}}
          {{- end }}
          env:
            - {name: SW_AI_EVALUATION_ROLE, value: {{ $role }}}
            {{- include "skyeval.env" $ | nindent 12 }}
          startupProbe:
            {{- include "skyeval.probe" (dict "path" "/healthz" "tls" $values.tls) | nindent 12 }}
            periodSeconds: 2
            {{- /* Ten minutes, for a migration. */}}
            failureThreshold: 300
          readinessProbe:
            {{- include "skyeval.probe" (dict "path" "/readyz" "tls" $values.tls) | nindent 12 }}
            periodSeconds: 5
          livenessProbe:
            {{- include "skyeval.probe" (dict "path" "/healthz" "tls" $values.tls) | nindent 12 }}
            failureThreshold: 6
          {{- if and $shared (eq $component "server") }}
          lifecycle:
            {{- /* Until the Service has stopped sending it new connections. */}}
            preStop: {exec: {command: [sleep, "5"]}}
          {{- end }}
          resources: {{ toJson $pods.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if $values.config }}
            - {name: config, mountPath: /etc/skyeval, readOnly: true}
            {{- end }}
            {{- if $values.tls.secretName }}
            - {name: tls, mountPath: /etc/skyeval-tls, readOnly: true}
            {{- end }}
            {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: data
          {{- if $shared }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ $values.volume.existingClaim | default (include "skyeval.name" $) | quote }}
          {{- end }}
        - {name: tmp, emptyDir: {}}
        {{- if $values.config }}
        - {name: config, configMap: {name: {{ include "skyeval.name" $ }}}}
        {{- end }}
        {{- with $values.tls.secretName }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- if and $shared $values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "skyeval.labels" $ | nindent 4 }}
spec:
  maxUnavailable: {{ $values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
{{- if $scaled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels: {{- include "skyeval.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ $values.autoscaling.minReplicas }}
  maxReplicas: {{ $values.autoscaling.maxReplicas }}
  metrics:
    - type: External
      external:
        metric:
          name: skyeval_backlog
          selector:
            matchLabels: {app_kubernetes_io_instance: {{ quote $.Release.Name }}}
        target: {type: AverageValue, averageValue: {{ int $values.autoscaling.backlogPerReplica | quote }}}
{{- end }}
{{- end }}
