# Ray's pods run as this account. Bind it to a role that has the policy lorakiln-writer.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lorakiln-writer
