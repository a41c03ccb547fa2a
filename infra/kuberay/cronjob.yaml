# A nightly bake on raycluster.yaml. KubeRay's RayCronJob is alpha, and can't tell exit statuses apart.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: lorakiln-nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 28800
      backoffLimit: 6
      podFailurePolicy:
        rules:
          # An evicted pod is replaced, and exit 75 is retried. Any other failure is final.
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
          - action: FailJob
            onExitCodes: {operator: NotIn, values: [75]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 60  # for submit to stop its job
          containers:
            - name: submit
              image: YOUR_IMAGE
              command: [lorakiln, submit]
              args:
                - s3://YOUR_BUCKET/docs
                - --store=s3://YOUR_BUCKET/kiln
                - --preset=gpu-teacher
                - --gate=0.2  # below it nothing is committed, so servers keep their snapshot
                - --deadline=6h
                - --log-format=json
                - --job-key=$(JOB_UID)
              env:
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}
                - name: RAY_API_SERVER_ADDRESS
                  value: http://lorakiln-head-svc:8265
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: lorakiln, key: auth_token}
                - name: JOB_UID
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {memory: 512Mi}
