# Copied from src/aliquot/_kube/manifests by `make generate`. Edit it there.
# Refuses the claims that kube-scheduler would overbook or search too long for, and those that the
# node agent could not hold to their limits. A claim's spec cannot change once it is created.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: claims.aliquot.dev
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [resourceclaims, resourceclaimtemplates]
  variables:
    - name: devices
      expression: >-
        (request.kind.kind == "ResourceClaim" ? dyn(object.spec) : dyn(object.spec).spec)
        .?devices.orValue({})
    # For each request, its alternatives that are for Aliquot's classes. A claim with none has null.
    - name: requests
      expression: >-
        variables.devices.?requests.orValue(null) == null ? [] : variables.devices.requests.map(r,
          (has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([])).filter(c,
            c.deviceClassName in ["gpu.aliquot.dev", "mig.aliquot.dev", "share.aliquot.dev"]))
  validations:
    - expression: variables.requests.all(r, r.all(c, c.?allocationMode.orValue("") != "All"))
      message: >-
        allocationMode All would give whichever GPUs are free, and can give one twice.
        Write count, such as count: 8.
    - expression: variables.requests.all(r, r.all(c, !c.?adminAccess.orValue(false)))
      message: Aliquot does not give adminAccess. Leave it out.
    - expression: >-
        variables.requests.all(r, r.all(c, c.deviceClassName != "share.aliquot.dev" ||
          c.?capacity.?requests.orValue({}).map(name, name) == ["memory"]))
      message: >-
        A request of the class share.aliquot.dev names its memory, and no other capacity.
        Write capacity: {requests: {memory: 4Gi}}. The API server drops that unless its feature
        gate DRAConsumableCapacity is on.
    - expression: >-
        variables.requests.all(r, r.all(c, c.deviceClassName == "share.aliquot.dev" ||
          size(c.?capacity.?requests.orValue({})) == 0))
      message: >-
        The classes gpu.aliquot.dev and mig.aliquot.dev give whole devices. For part of one, write
        deviceClassName: share.aliquot.dev. For a large one, use a selector on its capacity.
    - expression: >-
        variables.requests.all(r, r.all(c, c.deviceClassName != "share.aliquot.dev" ||
          c.?count.orValue(1) == 1))
      message: A container holds one share. Write a request for each container, with no count.
    - expression: >-
        variables.requests.map(r, size(r) == 0 ? 0 : r.map(c,
          c.?selectors.orValue([]).exists(s, s.?cel.?expression.orValue("").contains(".uuid == "))
          && c.?count.orValue(1) == 1 ? 0 : int(c.?count.orValue(1))).max()).sum() <= 8
      message: >-
        kube-scheduler tries every order of the free GPUs, so a claim may leave it 8 at most to
        choose. Ask for fewer, or give each request a count of 1 and a selector such as
        device.attributes["gpu.aliquot.dev"].uuid == "GPU-...".
    - expression: >-
        variables.devices.?constraints.orValue([]).all(c, !has(c.distinctAttribute) ||
          !c.distinctAttribute.startsWith("gpu.aliquot.dev/") ||
          c.distinctAttribute == "gpu.aliquot.dev/uuid")
      message: >-
        kube-scheduler honours distinctAttribute only for gpu.aliquot.dev/uuid. To spread over
        cards, give each request a selector on index.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: claims.aliquot.dev
spec:
  policyName: claims.aliquot.dev
  validationActions: [Deny]
---
# The kubelet prepares a claim once, so the node agent would not hear of a second Pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: share-holders.aliquot.dev
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [resourceclaims/status]
  validations:
    - expression: >-
        size(object.?status.?reservedFor.orValue([])) <= 1 ||
        size(object.status.reservedFor) <= size(oldObject.?status.?reservedFor.orValue([])) ||
        dyn(object.spec.devices).?requests.orValue(null) == null ||
        !object.spec.devices.requests.exists(r,
          has(r.exactly) ? r.exactly.deviceClassName == "share.aliquot.dev" :
          r.?firstAvailable.orValue([]).exists(c, c.deviceClassName == "share.aliquot.dev"))
      message: >-
        Another Pod holds this share, and each could use all of it. Give each Pod its own claim,
        with resourceClaimTemplateName.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: share-holders.aliquot.dev
spec:
  policyName: share-holders.aliquot.dev
  validationActions: [Deny]
