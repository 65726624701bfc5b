# A training pod with shardfs as a sidecar, for Kubernetes 1.29 or later. The sidecar starts
# first, and is stopped last.
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  restartPolicy: Never
  initContainers:
    - name: shardfs
      image: shardfs
      restartPolicy: Always
      # The mount is a folder inside the volume, so that a dead one cannot keep the sidecar from
      # starting again. `mkdir` fails on such a mount, and `shardfs mount` clears it.
      command:
        - sh
        - -c
        - |
          mkdir -p /mnt/shardfs/data
          exec shardfs mount "$SOURCE" /mnt/shardfs/data --foreground --allow-other
      env:
        - name: SOURCE
          value: s3://registry/corpus/v3
        - name: SHARDFS_CACHE_DIR
          value: /var/cache/shardfs
        - name: SHARDFS_CACHE_SIZE
          value: 100G
      envFrom:
        - secretRef:
            name: store-credentials
      securityContext:
        # Bidirectional propagation needs it.
        privileged: true
      resources:
        requests:
          cpu: "2"
          memory: 2Gi
      startupProbe:
        exec:
          command: [shardfs, stats, /mnt/shardfs/data]
        periodSeconds: 1
        timeoutSeconds: 5
        failureThreshold: 60
      # It passes through a crash and an outage of the store. Restarting the container ends every
      # open file, so this gives a hung mount five minutes.
      livenessProbe:
        exec:
          command: [shardfs, stats, /mnt/shardfs/data]
        periodSeconds: 30
        timeoutSeconds: 30
        failureThreshold: 10
      volumeMounts:
        - name: mount
          mountPath: /mnt/shardfs
          mountPropagation: Bidirectional
        - name: cache
          mountPath: /var/cache/shardfs
  containers:
    - name: train
      # Your own image and command. It needs neither privileges nor shardfs.
      image: debian:bookworm-slim
      command: [cat, /mnt/shardfs/data/datasets/shard.tar/info.json]
      volumeMounts:
        - name: mount
          mountPath: /mnt/shardfs
          mountPropagation: HostToContainer
  volumes:
    - name: mount
      emptyDir: {}
    # On the node, so that its pods share the cache.
    - name: cache
      hostPath:
        path: /var/cache/shardfs
        type: DirectoryOrCreate
