# One site spread over four nodes, north-1 to north-4, under the relay north. Each takes its own part of
# the files in the claim named exports. Set the image, and keep the number of parts equal to the replicas.
#
#     myrmex invite north-1 north-2 north-3 north-4 --via north --save tokens
#     kubectl create secret generic north-tokens --from-file=tokens
#     kubectl create secret generic myrmex-pseudonym-key --from-file=key=province.key

apiVersion: v1
kind: ConfigMap
metadata:
  name: north-policy
data:
  policy.toml: |
    min-vehicles = 3
    vehicle-summaries = true
    reveal = false
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: north
spec:
  serviceName: north
  replicas: 4
  ordinals: { start: 1 }
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: north }
  template:
    metadata:
      labels: { app: north }
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Without this, every mount would make the keys in the volume readable by the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      automountServiceAccountToken: false
      # Service links would add MYRMEX_* variables, which the programs read as options.
      enableServiceLinks: false
      initContainers:
        - name: ingest
          image: myrmex
          command: [myrmex-node, ingest, /exports, --part, $(PART)/4]
          env:
            - name: PART
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: exports, mountPath: /exports, readOnly: true }
      containers:
        - name: node
          image: myrmex
          command: [myrmex-node, serve]
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - { name: MYRMEX_JOIN_FILE, value: /tokens/$(POD) }
            - { name: MYRMEX_PSEUDONYM_KEY, value: /key/key }
            - { name: MYRMEX_WATCH, value: /exports }
            - { name: MYRMEX_MEMORY, value: 1GiB }
            - { name: MYRMEX_METRICS, value: "0.0.0.0:9090" }
          ports:
            - { name: metrics, containerPort: 9090 }
          readinessProbe:
            exec: { command: [myrmex-node, status, --check] }
            timeoutSeconds: 5
          # Not the link upward: a restart would not mend that.
          livenessProbe:
            httpGet: { path: /metrics, port: metrics }
            periodSeconds: 30
            timeoutSeconds: 10
          # Metrics are served once it has joined, which may take as long as its token lasts.
          startupProbe:
            httpGet: { path: /metrics, port: metrics }
            failureThreshold: 8640
          resources:
            requests: { cpu: "2", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            # A file mounted like this changes only when the pod restarts.
            - { name: policy, mountPath: /data/policy.toml, subPath: policy.toml, readOnly: true }
            - { name: exports, mountPath: /exports, readOnly: true }
            - { name: tokens, mountPath: /tokens, readOnly: true }
            - { name: key, mountPath: /key, readOnly: true }
      volumes:
        - name: exports
          persistentVolumeClaim: { claimName: exports, readOnly: true }
        - name: policy
          configMap: { name: north-policy }
        # They are needed only until the nodes have joined.
        - name: tokens
          secret: { secretName: north-tokens, defaultMode: 0440, optional: true }
        - name: key
          secret: { secretName: myrmex-pseudonym-key, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 100Gi } }
