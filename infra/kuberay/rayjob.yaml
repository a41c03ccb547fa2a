# One bake, on a cluster of its own that is deleted afterwards.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: lorakiln-bake
spec:
  # KubeRay's own retries can't tell exit 75 from 2 and 3, so lorakiln-retry does it.
  entrypoint: >-
    lorakiln-retry lorakiln bake s3://YOUR_BUCKET/docs --store=s3://YOUR_BUCKET/kiln
    --preset=gpu-teacher --gate=0.2 --deadline=6h --log-format=json
  backoffLimit: 0
  activeDeadlineSeconds: 28800
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  # KubeRay's default would see its node's GPUs. It still fills in the command.
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: ray-job-submitter
          image: YOUR_IMAGE
          env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]
          resources:
            requests: {cpu: 500m, memory: 200Mi}
            limits: {cpu: "1", memory: 1Gi}
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 300
      env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]
    headGroupSpec:
      serviceType: ClusterIP
      # Ray doesn't tell a job what the autoscaler can start. Keep these equal to the worker group's.
      labels:
        lorakiln/max-workers: "4"
        lorakiln/worker-cpus: "6"
        lorakiln/worker-gpus: "1"
      rayStartParams: {num-cpus: "0", num-gpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          serviceAccountName: lorakiln-writer
          securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
          volumes:
            - name: models
              persistentVolumeClaim: {claimName: lorakiln-models}
          containers:
            - name: head
              image: YOUR_IMAGE
              # The head fills the cache, since it fingerprints the models before any worker starts.
              env:
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}
                - {name: HF_HOME, value: /models}
                - name: HF_TOKEN
                  valueFrom:
                    secretKeyRef: {name: lorakiln-hub, key: token, optional: true}
              volumeMounts:
                - {name: models, mountPath: /models}
              resources:
                requests: {cpu: "2", memory: 12Gi, ephemeral-storage: 40Gi}
                limits: {cpu: "2", memory: 12Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {disable-usage-stats: "true"}
        template:
          spec:
            serviceAccountName: lorakiln-writer
            securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
            volumes:
              - name: models
                persistentVolumeClaim: {claimName: lorakiln-models}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: YOUR_IMAGE
                env:
                  - {name: HF_HOME, value: /models}
                  - name: HF_TOKEN
                    valueFrom:
                      secretKeyRef: {name: lorakiln-hub, key: token, optional: true}
                volumeMounts:
                  - {name: models, mountPath: /models}
                resources:
                  requests: {cpu: "6", memory: 26Gi, nvidia.com/gpu: "1", ephemeral-storage: 40Gi}
                  limits: {cpu: "6", memory: 26Gi, nvidia.com/gpu: "1"}
