# Copied from src/aliquot/_kube/manifests by `make generate`. Edit it there.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: statepages.aliquot.dev
spec:
  group: aliquot.dev
  scope: Namespaced
  names:
    kind: StatePage
    plural: statepages
    singular: statepage
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: Part of an Aliquot server's state. Deleting one loses that state.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
