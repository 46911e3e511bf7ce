# A head and up to eight pre-emptible GPU nodes on AWS. NOT RUN YET: it passes Ray's schema.
#   pip install boto3
#   ray up examples/clusters/ray-cluster.yaml
#   ray dashboard examples/clusters/ray-cluster.yaml    # a tunnel, so that no port is public
#   symnets submit mnist-rot --address http://127.0.0.1:8265
# YOUR-AMI is an Ubuntu image with Docker, NVIDIA's container toolkit and driver 580 or later, such as
# AWS's Deep Learning Base GPU AMI. Ray's default image has a driver too old for torch's CUDA 13.
# Put a token in ~/.ray/auth_token first: `ray get-auth-token --generate`.
cluster_name: symnets
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

docker:
  image: YOUR-REGISTRY/symnets  # from the Dockerfile beside this
  container_name: symnets
  run_options:
    # The head's copy of each finished trial outlives the container.
    - --volume=/home/ubuntu/symnets:/root/.cache/symnets
    - --env=RAY_AUTH_MODE=token

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

cluster_synced_files: []

head_node_type: head
available_node_types:
  head:  # on demand, and it runs no trials
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: YOUR-AMI
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      ImageId: YOUR-AMI
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

setup_commands: []  # the image has Ray
head_setup_commands: []  # and boto3
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
