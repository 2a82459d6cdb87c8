# A relay, for a city or for the parts of one site. Set the image, and the address that its children dial.
#
#     myrmex invite north --role relay --save tokens
#     kubectl create secret generic myrmex-relay-token --from-file=token=tokens/north

apiVersion: v1
kind: Service
metadata:
  name: myrmex-relay
spec:
  # TLS must reach the pod untouched, so this is a plain TCP service and no ingress.
  type: LoadBalancer
  selector: { app: myrmex-relay }
  ports:
    - { name: grpc, port: 7443 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: myrmex-relay
spec:
  serviceName: myrmex-relay
  replicas: 1
  selector:
    matchLabels: { app: myrmex-relay }
  template:
    metadata:
      labels: { app: myrmex-relay }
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
      containers:
        - name: relay
          image: myrmex
          command: [myrmex-node, serve]
          env:
            - { name: MYRMEX_JOIN_FILE, value: /token/token }
            - { name: MYRMEX_ADVERTISE, value: "myrmex-relay:7443" }
            - { name: MYRMEX_METRICS, value: "0.0.0.0:9090" }
          ports:
            - { name: grpc, containerPort: 7443 }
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
            requests: { cpu: 500m, memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: token, mountPath: /token, readOnly: true }
      volumes:
        # It is needed only until the relay has joined.
        - name: token
          secret: { secretName: myrmex-relay-token, defaultMode: 0440, optional: true }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 1Gi } }
