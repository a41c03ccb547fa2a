# The Hugging Face cache of Ray's pods. The head downloads each model once, and workers read it here.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: lorakiln-models
spec:
  accessModes: [ReadWriteMany]
  storageClassName: YOUR_STORAGE_CLASS
  resources:
    requests: {storage: 60Gi}
