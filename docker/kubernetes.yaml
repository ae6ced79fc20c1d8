# Three workers on a Kafka that you already run. Edit the settings and the image's name, and create
# the Secret that docs/deploying.md describes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: belfry
data:
  belfry.toml: |
    [kafka]
    bootstrap = "kafka:9093"
    partitions = 64
    replication_factor = 3
    sasl_mechanism = "SCRAM-SHA-512"
    username = "belfry"

    [http]
    public_url = "https://notifications.example.com"

    [callers.admin]
    scopes = ["admin"]

    [providers.mail]
    kind = "smtp"
    host = "smtp.example.com"
    sender = "Belfry <belfry@example.com>"
---
apiVersion: v1
kind: Service
metadata:
  name: belfry
spec:
  selector:
    app.kubernetes.io/name: belfry
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: v1
kind: Service
metadata:
  name: belfry-workers
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: belfry
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: belfry
spec:
  # A partition has one standby, so two workers that go together may take both warm copies.
  maxUnavailable: 1
  # No worker is ready while Kafka is down, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: belfry
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: belfry
spec:
  serviceName: belfry-workers
  replicas: 3
  # With Parallel, Kubernetes 1.30 to 1.34 ignores minReadySeconds in a rollout.
  podManagementPolicy: OrderedReady
  # Time for a restarted worker's copies to catch up before the next one stops.
  minReadySeconds: 30
  selector:
    matchLabels:
      app.kubernetes.io/name: belfry
  template:
    metadata:
      labels:
        app.kubernetes.io/name: belfry
    spec:
      # At least the longest provider timeout (60 s for SMTP), plus 30 s to hand over and report.
      terminationGracePeriodSeconds: 120
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: belfry
      containers:
        - name: worker
          image: belfry:0.2.0
          ports:
            - name: http
              containerPort: 8080
          envFrom:
            - secretRef:
                name: belfry
          env:
            - name: BELFRY_CONFIG
              value: /etc/belfry/belfry.toml
            - name: BELFRY_KAFKA__INSTANCE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # Not the pod's DNS name, which caches would keep pointing at the pod before it.
            # With IPv6, put the address in brackets and set BELFRY_HTTP__HOST to "::".
            - name: BELFRY_HTTP__ADVERTISED_URL
              value: http://$(POD_IP):8080
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
            # Every worker is unready for a moment at each rebalance.
            failureThreshold: 4
          lifecycle:
            # Until the Service has stopped sending it requests.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/belfry, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap:
            name: belfry
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 50Gi
  # A worker's disk holds personal data that no erasure reaches once the worker is gone.
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: Delete
    whenScaled: Delete
