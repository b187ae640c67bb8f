# A daemon on each node that has the label proofbay=prover, and the keys under /var/tmp.
#
# A Service balances connections, and Curio keeps only one. So this one is headless: put
# haproxy.cfg in front of the addresses that it lists.
apiVersion: v1
kind: ConfigMap
metadata:
  name: proofbay
data:
  proofbay.toml: |
    [daemon]
    listen = "0.0.0.0:9820"
    status_listen = "0.0.0.0:9821"
    [srs]
    param_cache = "/keys"
    preload = ["winning-32g", "wpost-32g", "porep-32g"]
    [backend]
    path = "cuda"
    [logging]
    format = "json"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: proofbay
spec:
  selector:
    matchLabels: { app: proofbay }
  template:
    metadata:
      labels: { app: proofbay }
    spec:
      nodeSelector: { proofbay: prover }
      # Above daemon.shutdown_timeout.
      terminationGracePeriodSeconds: 110
      containers:
        - name: proofbay
          image: proofbay:0.2.0
          args: [serve, --config, /etc/proofbay/proofbay.toml]
          ports:
            - { name: grpc, containerPort: 9820 }
            - { name: status, containerPort: 9821 }
          # The memory budget follows this limit.
          resources:
            limits: { nvidia.com/gpu: 1, memory: 128Gi }
          # Ready means that each preloaded key has given a verified proof. Where WinningPoSts are
          # proved, add `service: winning-post`, which stays ready on the CPU.
          readinessProbe:
            grpc: { port: 9820 }
            periodSeconds: 2
          # The daemon replaces its own workers, so only a daemon that does not answer is restarted.
          # /healthz would also restart one whose card has died, and that still proves WinningPoSts.
          livenessProbe:
            httpGet: { path: /metrics, port: status }
            initialDelaySeconds: 60
            timeoutSeconds: 5
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - { name: config, mountPath: /etc/proofbay }
            - { name: keys, mountPath: /keys, readOnly: true }
            - { name: cache, mountPath: /var/cache/proofbay }
            - { name: state, mountPath: /var/lib/proofbay }
      volumes:
        - { name: config, configMap: { name: proofbay } }
        - { name: keys, hostPath: { path: /var/tmp/filecoin-proof-parameters, type: Directory } }
        - { name: cache, emptyDir: {} }
        # This outlasts a restart of the container. For a new pod to keep it too, use a hostPath that user 10001 owns.
        - { name: state, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: proofbay
spec:
  clusterIP: None
  # HAProxy has its own checks, and needs the daemons that are not ready as its last resort.
  publishNotReadyAddresses: true
  selector: { app: proofbay }
  ports:
    - { name: grpc, port: 9820 }
    - { name: status, port: 9821 }
