# The workers of one version. rollout.sh fills in VERSION, IMAGE and WORKERS.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: helix-${VERSION}
  labels: &labels
    app.kubernetes.io/name: helix
    app.kubernetes.io/version: "${VERSION}"
spec:
  replicas: ${WORKERS}
  selector:
    matchLabels: *labels
  strategy:
    rollingUpdate:
      # Changed code is refused under this version's name, and must not displace what works.
      maxUnavailable: 0
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      # Longer than --grace, so that the worker exits before it is killed.
      terminationGracePeriodSeconds: 75
      automountServiceAccountToken: false
      # A service named helix-... would otherwise set HELIX_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: ${IMAGE}:${VERSION}
          args: [worker, app.py, --host=0.0.0.0, --port=8080, --log-format=json, --grace=60]
          env:
            - name: HELIX_VERSION
              value: "${VERSION}"
          envFrom:
            - configMapRef:
                name: helix
            - secretRef:
                name: helix
          ports:
            - name: http
              containerPort: 8080
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: scratch
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: helix-${VERSION}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: helix
      app.kubernetes.io/version: "${VERSION}"
