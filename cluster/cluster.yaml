# yaml-language-server: $schema=../schemas/cluster.schema.json
# Where recipes run, and how large. docs/clusters.md explains every setting.
#   lipray cluster render cluster/cluster.yaml --out build/cluster
# Replace the bucket, the image and the AMI with your own. Keep `aws` or `kubernetes`, or both.
name: lipray
image: 123456789012.dkr.ecr.us-east-1.amazonaws.com/lipray:0.3.0  # from cluster/Dockerfile
storage: s3://my-lipray-bucket/runs
sources:  # by recipe name, where the cluster finds the corpus
  grid: s3://my-lipray-bucket/data/grid
model: s3://my-lipray-bucket/runs/models/grid  # the one to serve

# On Kubernetes, cpus and memory_gb are the size of a pod, which needs a slightly larger machine.
head: {instance: m6i.xlarge, cpus: 4, memory_gb: 14}
nodes:
  cpu: {instance: c6a.4xlarge, cpus: 16, memory_gb: 28, spot: true, max: 16}
  gpu: {instance: g6.4xlarge, cpus: 16, gpus: 1, memory_gb: 56, spot: true, max: 4}
  serve: {instance: c6a.2xlarge, cpus: 8, memory_gb: 14, serve: true, max: 4}
idle_minutes: 5

extract: {}  # every core of the `cpu` group
train: {min_workers: 1, workers: 4}
serve:
  cropping: {min_replicas: 1, max_replicas: 8}
  network: {min_replicas: 1, max_replicas: 8}

aws:
  region: us-east-1
  ami: ami-0123456789abcdef0
kubernetes:
  namespace: lipray
  recipe: jobs/grid.yaml
  pod: {serviceAccountName: lipray}  # which may use the bucket
