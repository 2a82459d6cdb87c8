# The coordinator, at the head office. Set the image, and the address that sites dial.

apiVersion: v1
kind: Service
metadata:
  name: myrmex-coordinator
spec:
  # TLS must reach the pod untouched, so this is a plain TCP service and no ingress.
  type: LoadBalancer
  selector: { app: myrmex-coordinator }
  ports:
    - { name: grpc, port: 7443 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: myrmex-coordinator
spec:
  serviceName: myrmex-coordinator
  replicas: 1
  selector:
    matchLabels: { app: myrmex-coordinator }
  template:
    metadata:
      labels: { app: myrmex-coordinator }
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
        - name: coordinator
          image: myrmex
          command: [myrmex, serve]
          env:
            - { name: MYRMEX_ADVERTISE, value: "myrmex.example.org:7443" }
            - { name: MYRMEX_METRICS, value: "0.0.0.0:9090" }
          ports:
            - { name: grpc, containerPort: 7443 }
            - { name: metrics, containerPort: 9090 }
          # The kubelet's own gRPC probe speaks no TLS.
          readinessProbe:
            exec: { command: [myrmex, health] }
            timeoutSeconds: 5
          livenessProbe:
            exec: { command: [myrmex, health] }
            periodSeconds: 30
            timeoutSeconds: 15
          resources:
            requests: { cpu: "1", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 20Gi } }
