# Each week, deletes the files that only old snapshots need. It needs no Ray.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: lorakiln-gc
spec:
  schedule: "0 12 * * 0"  # after the nightly bake's deadline
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 28800
      backoffLimit: 12  # about 50 minutes, for a bake that holds the lease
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
          serviceAccountName: lorakiln-writer
          containers:
            - name: gc
              image: YOUR_IMAGE
              command: [lorakiln, gc]
              args:
                - --store=s3://YOUR_BUCKET/kiln
                - --keep=10
                - --keep-for=7d
                - --json
              env:
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}
                - {name: AWS_DEFAULT_REGION, value: us-west-2}
              resources:
                requests: {cpu: 500m, memory: 2Gi}
                limits: {memory: 4Gi}
