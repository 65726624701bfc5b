# Indexes a corpus in 16 parts. A pod that is evicted or fails skips what is done.
apiVersion: batch/v1
kind: Job
metadata:
  name: shardfs-index
spec:
  completionMode: Indexed
  completions: 16
  parallelism: 16
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: index
          image: shardfs
          command: [sh, -c, 'exec shardfs index "$SOURCE" --part "$JOB_COMPLETION_INDEX/16"']
          env:
            - name: SOURCE
              value: s3://registry/corpus/v3
          envFrom:
            - secretRef:
                name: store-credentials
