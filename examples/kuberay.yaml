# Four shards, with the server beside Ray's head. docs/deployment.md says what this needs.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: graphtap
spec:
  headGroupSpec:
    rayStartParams: { num-cpus: "0", disable-usage-stats: "true" } # No shard lands here.
    template:
      metadata:
        labels: { app: graphtap }
      spec:
        enableServiceLinks: false # Or the Service below would set GRAPHTAP_PORT.
        securityContext: &user { runAsUser: 1000, fsGroup: 1000 }
        volumes: &volumes
          - { name: data, persistentVolumeClaim: { claimName: graphtap-data } }
        containers:
          - name: ray-head
            image: &image graphtap:ray
            env:
              - &ray-auth { name: RAY_AUTH_MODE, value: token }
              - &ray-token
                name: RAY_AUTH_TOKEN
                valueFrom: { secretKeyRef: { name: graphtap, key: ray-token } }
              - name: GRAPHTAP_TOKEN
                valueFrom: { secretKeyRef: { name: graphtap, key: token } }
              - { name: GRAPHTAP_SHARD_CORES, value: "8" }
              - { name: GRAPHTAP_SHARD_MEMORY_BYTES, value: 20GiB }
            volumeMounts: &mounts [{ name: data, mountPath: /data }]
            resources: { limits: { cpu: "16", memory: 32Gi } }
  workerGroupSpecs:
    - groupName: shards
      replicas: 4
      minReplicas: 4
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          enableServiceLinks: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: ray-worker
              image: *image
              env: [*ray-auth, *ray-token]
              volumeMounts: *mounts
              resources: { limits: { cpu: "8", memory: 32Gi } }
---
apiVersion: v1
kind: Service
metadata:
  name: graphtap
spec:
  selector: { app: graphtap }
  ports: [{ port: 8470 }]
