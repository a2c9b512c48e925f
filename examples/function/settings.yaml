# shiftbell run examples/function/settings.yaml
project: examples
apps:
  - plant
defaults:
  timeout: 5m
