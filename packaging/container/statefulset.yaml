# Three nodes, each a broker and a voter. Clients in the cluster use acklog:9092.
# It needs Kubernetes 1.28 or later, for the pod-index label.
apiVersion: v1
kind: Service
metadata:
  name: acklog
spec:
  clusterIP: None
  # Voters must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: { app: acklog }
  ports:
    - { name: kafka, port: 9092 }
    - { name: controller, port: 9093 }
    - { name: metrics, port: 9404 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: acklog
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: acklog }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: acklog
spec:
  serviceName: acklog
  replicas: 3
  # The cluster forms only once all three run.
  podManagementPolicy: Parallel
  # A ready node may still be catching up. Raise this if it takes yours longer.
  minReadySeconds: 30
  selector:
    matchLabels: { app: acklog }
  template:
    metadata:
      labels: { app: acklog }
    spec:
      terminationGracePeriodSeconds: 180
      securityContext: { runAsNonRoot: true, fsGroup: 1000 }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: { app: acklog }
      containers:
        - name: acklog
          image: acklog
          imagePullPolicy: IfNotPresent
          securityContext: { allowPrivilegeEscalation: false }
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: KAFKA_NODE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: KAFKA_LISTENERS
              value: PLAINTEXT://:9092,CONTROLLER://:9093
            - name: KAFKA_ADVERTISED_LISTENERS
              value: PLAINTEXT://$(POD).acklog.$(NAMESPACE).svc:9092
            - name: KAFKA_CONTROLLER_QUORUM_VOTERS
              value: 0@acklog-0.acklog:9093,1@acklog-1.acklog:9093,2@acklog-2.acklog:9093
            - { name: KAFKA_METRICS_LISTENER, value: ":9404" }
            - { name: KAFKA_DEFAULT_REPLICATION_FACTOR, value: "3" }
            - { name: KAFKA_MIN_INSYNC_REPLICAS, value: "2" }
          ports:
            - { name: kafka, containerPort: 9092 }
            - { name: controller, containerPort: 9093 }
            - { name: metrics, containerPort: 9404 }
          # Recovery after a crash can take minutes, and /health waits for it.
          startupProbe:
            httpGet: { path: /health, port: metrics }
            periodSeconds: 1
            failureThreshold: 1800
          livenessProbe:
            httpGet: { path: /health, port: metrics }
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /ready, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 10
          volumeMounts:
            - { name: data, mountPath: /var/lib/kafka/data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
