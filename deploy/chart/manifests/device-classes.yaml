# Copied from src/aliquot/_kube/manifests by `make generate`. Edit it there.
# The placeholders in a ResourceSlice have no attributes, so no class selects them.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.aliquot.dev
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "gpu.aliquot.dev" &&
          has(device.attributes["gpu.aliquot.dev"].available) &&
          device.attributes["gpu.aliquot.dev"].available &&
          device.attributes["gpu.aliquot.dev"].countsAsGpu
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: mig.aliquot.dev
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "gpu.aliquot.dev" &&
          has(device.attributes["gpu.aliquot.dev"].available) &&
          device.attributes["gpu.aliquot.dev"].available &&
          device.attributes["gpu.aliquot.dev"].profile != ""
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: share.aliquot.dev
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "gpu.aliquot.dev" &&
          has(device.attributes["gpu.aliquot.dev"].takesShares) &&
          device.attributes["gpu.aliquot.dev"].takesShares
