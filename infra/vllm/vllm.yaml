# Two vLLMs that decode for the servers, and load adapters from the store as they are asked for.
# Bind the account to a role that has the policy lorakiln-reader. See docs/operating.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lorakiln-vllm
---
# It has no data, so there is no default key, and applying this file again keeps your `api-key`.
apiVersion: v1
kind: Secret
metadata:
  name: lorakiln-vllm
---
apiVersion: v1
kind: Service
metadata:
  name: lorakiln-vllm
  labels: {app.kubernetes.io/name: lorakiln-vllm}
spec:
  selector: {app.kubernetes.io/name: lorakiln-vllm}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# Whoever reaches vLLM can use every adapter, and its key guards only some of its routes.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lorakiln-vllm
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: lorakiln-vllm}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: lorakiln-server}
      ports:
        - {port: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lorakiln-vllm
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: lorakiln-vllm}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lorakiln-vllm
spec:
  replicas: 2
  progressDeadlineSeconds: 1800
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}  # so that it needs no spare GPU
  selector:
    matchLabels: {app.kubernetes.io/name: lorakiln-vllm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lorakiln-vllm}
    spec:
      serviceAccountName: lorakiln-vllm
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: vllm
          image: YOUR_IMAGE-vllm
          command: [vllm, serve]
          args:
            - Qwen/Qwen2.5-1.5B-Instruct  # the store's base model: the plugin refuses any other
            - --revision=YOUR_REVISION
            - --port=8000
            - --max-model-len=4096
            - --enable-lora
            - --max-lora-rank=8  # train.rank, and a warm-up's
            - --max-loras=64  # in one pass
            - --max-cpu-loras=1024  # in memory
            - --lora-target-modules  # so that no work goes to layers that have no adapter
            - gate_proj
            - up_proj
            - down_proj
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: LORAKILN_VLLM_STORE, value: "s3://YOUR_BUCKET/kiln"}
            - {name: VLLM_PLUGINS, value: lorakiln}
            - {name: VLLM_ALLOW_RUNTIME_LORA_UPDATING, value: "True"}
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
            - name: VLLM_API_KEY
              valueFrom:
                secretKeyRef: {name: lorakiln-vllm, key: api-key}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: lorakiln-hub, key: token, optional: true}
            - {name: HF_HUB_DISABLE_TELEMETRY, value: "1"}
            - {name: AWS_DEFAULT_REGION, value: us-west-2}
            - {name: HOME, value: /home/vllm}
            - {name: USER, value: vllm}  # torch looks the user up, and the image has none of this id
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 240
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          lifecycle:
            preStop:
              sleep: {seconds: 10}  # until no proxy sends it new connections
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "6", memory: 26Gi, nvidia.com/gpu: "1", ephemeral-storage: 30Gi}
            limits: {memory: 26Gi, nvidia.com/gpu: "1"}
          volumeMounts:
            - {name: home, mountPath: /home/vllm}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
