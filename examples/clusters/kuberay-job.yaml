# One study on a cluster that lives as long as it does. NOT RUN YET: its commands are checked.
# It needs KubeRay 1.6 or later, and NVIDIA's driver 580 or later on the nodes.
# The volume holds a project made by `symnets init`, and gets the store and the report. Only the head
# mounts it. If the job is lost, apply it again: it runs only what the store lacks.
#   kubectl create secret generic symnets-token --from-literal=auth_token=$(openssl rand -hex 32)
#   kubectl apply --filename examples/clusters/kuberay-job.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: symnets
spec:
  # params.yaml has `execution: {address: auto}`. KubeRay pastes this into a line of bash in
  # another container, so without the quotes all after the first `&&` would run there.
  entrypoint: >-
    bash -c 'cd /work && symnets prepare mnist-rot && symnets search mnist-rot &&
    symnets inspect mnist-rot && symnets report mnist-rot'
  submissionMode: SidecarMode
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}
    authOptions: {mode: token, secretName: symnets-token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: YOUR-REGISTRY/symnets  # from the Dockerfile beside this
              resources:
                limits: {cpu: "2", memory: 8Gi}
              env:  # it asks for no GPU, so must not take those of its machine
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}
              volumeMounts:
                - {name: project, mountPath: /work}
          volumes:
            - name: project
              persistentVolumeClaim: {claimName: symnets}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: YOUR-REGISTRY/symnets
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
