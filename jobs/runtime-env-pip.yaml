# As runtime-env.yaml, for nodes that have only Python 3.11 and Ray, in the version that pyproject.toml pins.
# Each new node first installs the libraries from its package index, which takes minutes.
py_modules: [platform/lipray]
excludes: [__pycache__/]
pip:
  - --constraint ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/constraints.txt
  - ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}
config:
  setup_timeout_seconds: 1800
