# A job runs the lipray that it was submitted with, whether or not the cluster has one:
#   ray job submit --working-dir . --runtime-env jobs/runtime-env.yaml -- \
#     python -m lipray run jobs/grid.yaml --cluster cluster/cluster.yaml
# The libraries come from the nodes' image (cluster/Dockerfile). For nodes with only Ray, see runtime-env-pip.yaml.
py_modules: [platform/lipray]
# .gitignore also keeps data/ and runs/ out of the upload.
excludes: [__pycache__/]
