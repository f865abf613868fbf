# A job runs the lipray that it was submitted with, whether or not the cluster has one:
#   ray job submit --working-dir . --runtime-env jobs/runtime-env.yaml -- \
#     python -m lipray run jobs/grid.yaml --cluster cluster/cluster.yaml
# The libraries come from the nodes' image (cluster/Dockerfile). For nodes with only Ray, see runtime-env-pip.yaml.
env_vars:
  PYTHONPATH: platform
# Beside what .gitignore names, which includes data/ and runs/.
excludes: [/.git/, /benchmarks/, /docs/, /tests/]
