# Two servers of the store behind one Service. They start once the store has a snapshot, and the
# Secret a key: see docs/operating.md.
# Bind the account to a role that has the policies lorakiln-reader and lorakiln-questions.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lorakiln-reader
---
# It has no data, so there is no default key, and applying this file again keeps your `api-key`.
apiVersion: v1
kind: Secret
metadata:
  name: lorakiln-server
---
# Not the workers' cache, whose models a server must not be able to change.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: lorakiln-server-models
spec:
  accessModes: [ReadWriteMany]
  storageClassName: YOUR_STORAGE_CLASS
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: lorakiln-server
  labels: {app.kubernetes.io/name: lorakiln-server}
spec:
  selector: {app.kubernetes.io/name: lorakiln-server}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lorakiln-server
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: lorakiln-server}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lorakiln-server
spec:
  replicas: 2
  progressDeadlineSeconds: 1800
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: lorakiln-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lorakiln-server}
    spec:
      serviceAccountName: lorakiln-reader
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60  # the sleep, 25 s for requests, and the log's last write
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: lorakiln-server}
      containers:
        - name: server
          image: YOUR_IMAGE
          command: [lorakiln, serve]
          args:
            - --store=s3://YOUR_BUCKET/kiln
            - --host=0.0.0.0
            - --port=8000
            - --log-format=json
            # - --set=ask.adapter_endpoint=http://lorakiln-vllm:8000/v1
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}  # remove it if you ask for a GPU
            - name: LORAKILN_API_KEY
              valueFrom:
                secretKeyRef: {name: lorakiln-server, key: api-key}
            - name: LORAKILN_QUESTION_LOG
              valueFrom:
                configMapKeyRef: {name: lorakiln-questions, key: log, optional: true}
            - name: VLLM_API_KEY
              valueFrom:
                secretKeyRef: {name: lorakiln-vllm, key: api-key, optional: true}
            - {name: HF_HOME, value: /models}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: lorakiln-hub, key: token, optional: true}
            - {name: AWS_DEFAULT_REGION, value: us-west-2}
            - name: OMP_NUM_THREADS  # or torch would start one for each core of the node
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          # The port opens once the models are loaded, which the first time means downloaded.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 180
          # Both pass during a store outage, when a restart would only lose the caches.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          lifecycle:
            preStop:
              sleep: {seconds: 10}  # until no proxy sends it new requests
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {memory: 16Gi}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: home, mountPath: /home/ray}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: lorakiln-server-models}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
