# Every five minutes, bakes what the queue of infra/aws/events.yaml names, on raycluster.yaml.
# Bind the account to a role that has the policy lorakiln-changes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lorakiln-changes
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: lorakiln-changes
spec:
  schedule: "*/5 * * * *"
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
          serviceAccountName: lorakiln-changes
          terminationGracePeriodSeconds: 60  # for submit to stop its job
          containers:
            - name: submit
              image: YOUR_IMAGE
              command: [python, /opt/lorakiln/refresh_on_events.py, lorakiln-changes]
              args:
                - s3://YOUR_BUCKET/docs
                - --store=s3://YOUR_BUCKET/kiln
                - --preset=gpu-teacher
                - --gate=0.2  # as in cronjob.yaml, or this would commit what that refused
                - --deadline=6h
                - --log-format=json
              env:
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}
                - name: RAY_API_SERVER_ADDRESS
                  value: http://lorakiln-head-svc:8265
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: lorakiln, key: auth_token}
                - name: AWS_DEFAULT_REGION
                  value: us-west-2
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {memory: 512Mi}
