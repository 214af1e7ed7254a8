# kubectl create secret generic tailrace --from-file=mssql-password --from-file=rsa_key.p8
# kubectl apply -f kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: tailrace
data:
  tailrace.toml: |
    name = "shop"

    [source]
    host = "db.example.com"
    database = "shop"
    user = "tailrace"
    password = "${file:/run/secrets/tailrace/mssql-password}"

    [[tables]]
    name = "Sales.*"

    [kafka]
    brokers = "kafka:9092"

    [registry]
    url = "http://schema-registry:8081"

    [sink]
    # The default action, STOP, holds every table at a schema change.
    # SUSPEND holds that one table until `tailrace ddl apply`, while the rest go on.
    ddl = ["DDL INCLUDE OPTYPE (ALTER, DROP, RENAME) EVENTACTIONS (REPORT, SUSPEND)"]

    [sink.snowflake]
    account = "myorg-myaccount"
    user = "TAILRACE"
    private_key_file = "/run/secrets/tailrace/rsa_key.p8"
    warehouse = "LOAD"
    database = "RAW"

    [http]
    listen = "0.0.0.0:9464"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tailrace
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: tailrace
  template:
    metadata:
      labels:
        app: tailrace
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tailrace
          # Build it from the Dockerfile, and push it to a registry of yours.
          image: registry.example.com/tailrace:0.1.0
          args: [run, --log-format, json]
          ports:
            - name: http
              containerPort: 9464
          # /healthz fails for a held table or an outage, which no restart cures.
          livenessProbe:
            tcpSocket:
              port: http
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: pipeline
              mountPath: /etc/tailrace
            - name: secrets
              mountPath: /run/secrets/tailrace
      volumes:
        - name: pipeline
          configMap:
            name: tailrace
        - name: secrets
          secret:
            secretName: tailrace
            defaultMode: 0440
