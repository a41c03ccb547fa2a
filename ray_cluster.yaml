# A CPU head on AWS, and spot GPU workers that scale to zero.
# Fill in the image, and create the two instance profiles first: see infra/README.md.
cluster_name: lorakiln
max_workers: 4
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_IMAGE
  container_name: lorakiln
  run_options:
    - --ulimit nofile=65536:65536
    - --env AWS_DEFAULT_REGION=us-west-2
    - --volume /models:/models
    - --env HF_HOME=/models

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    # Ray doesn't tell a job what the autoscaler can start. Keep these equal to gpu_worker's.
    labels:
      lorakiln/max-workers: "4"
      lorakiln/worker-cpus: "8"
      lorakiln/worker-gpus: "1"
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: lorakiln-head}
      # Ray's default AMI has too old a driver for the image's CUDA 13.
      ImageId: &ami resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      MetadataOptions: {HttpTokens: required}
      # The head too downloads the models, to fingerprint them.
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}

  gpu_worker:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: lorakiln-worker}
      ImageId: *ami
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: *disk

initialization_commands:
  # The model cache. Set `efs` to an EFS file system's DNS name, or each new worker downloads again.
  - >-
    efs=; sudo mkdir -p /models &&
    { [ -z "$efs" ] || mountpoint -q /models || sudo mount -t nfs4 -o nfsvers=4.1 $efs:/ /models; } &&
    sudo chown 1000 /models
  # Logs in to the image's registry, if that is ECR.
  - >-
    registry=$(echo YOUR_IMAGE | cut -d/ -f1);
    case $registry in *.dkr.ecr.*)
    aws ecr get-login-password --region $(echo $registry | cut -d. -f4)
    | docker login --username AWS --password-stdin $registry;; esac

# Empty, or Ray would install its own packages over the image's.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The dashboard stays on loopback, and `ray dashboard ray_cluster.yaml` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
