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
    - name: constrained
      expression: >-
        variables.requests.transformList(n, _, variables.devices.?constraints.orValue([]).exists(c,
          c.?requests.orValue([]).exists(name,
            name.split("/")[0] == variables.devices.requests[n].name)))
    # For each alternative, its scope: 0 is one device, 1 one card, 2 some devices and 3 any.
    - name: choices
      expression: >-
        variables.requests.transformList(n, r, size(r) > 0, r.map(c, {
          "count": dyn(c.?count.orValue(1)),
          "memory": dyn(quantity(string(c.?capacity.?requests.?memory.orValue("0")))
            .asApproximateFloat()),
          "scope": dyn((c.?selectors.orValue([]).map(s, s.?cel.?expression.orValue("")).map(e,
            e.contains("||") ? 2 :
            e.contains(".uuid == ") && c.?count.orValue(1) == 1 ? 0 :
            e.contains(".index == ") || e.contains(".card == ") ? 1 : 2
          ) + [variables.constrained[n] ? 2 : 3]).min())}))
    # For each request, the devices that it leaves to choose, and a rank that is lower the more
    # specific it is: pinned, on one card, selected whole, whole, selected share, share. Among
    # shares of one rank the larger is the more specific.
    - name: steps
      expression: >-
        variables.choices.map(r, {
          "count": dyn(r.map(c, int(c.count)).max()),
          "open": dyn(r.map(c, c.scope == 0 ? 0 : int(c.count)).max()),
          "rank": dyn(r.map(c, (c.memory > 0.0 ? [0.0, 2.0, 5.0, 6.0] : [0.0, 1.0, 3.0, 4.0])
            [int(c.scope)] - double(c.memory) / 1e13).max())})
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
        variables.requests.all(r, r.all(c, c.deviceClassName != "share.aliquot.dev" ||
          !quantity(string(c.?capacity.?requests.?memory.orValue("1Mi")))
            .isLessThan(quantity("1Mi"))))
      message: >-
        A share's memory is at least 1Mi. A bare number is bytes, and m is thousandths of one.
        Write its unit, such as memory: 4096Mi or memory: 4Gi.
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
    - expression: variables.steps.map(step, int(step.open)).sum() <= 8
      message: >-
        kube-scheduler tries every order of the free GPUs, so a claim may leave it 8 at most to
        choose. Ask for fewer, or give each request a count of 1 and a selector such as
        device.attributes["gpu.aliquot.dev"].uuid == "GPU-...".
    # To free a device for a later request, the scheduler first tries every choice in between.
    - expression: >-
        variables.steps.all(j, later,
          !variables.steps.exists(i, one, i < j && one.open > 0 && later.rank < one.rank) ||
          variables.steps.transformList(i, one, i < j, int(one.open)).sum() + int(later.count) <= 3)
      message: >-
        kube-scheduler takes requests in order, and can run out of time undoing earlier choices
        while the GPUs stay free, so put the most specific request first: those pinned by uuid,
        then by index or card, then whole devices, then shares from the largest down. Of whole
        devices and of shares, those with a selector or a constraint go before those without.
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
# Warns of the claims that work, but hold up the cluster's other Pods for as long as they wait.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: costly-claims.aliquot.dev
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [resourceclaims, resourceclaimtemplates]
  variables:
    - name: requests
      expression: >-
        (request.kind.kind == "ResourceClaim" ? dyn(object.spec) : dyn(object.spec).spec)
        .?devices.?requests.orValue(null)
  validations:
    - expression: >-
        variables.requests == null || variables.requests.map(r,
          ((has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([])).map(c,
            c.deviceClassName in ["gpu.aliquot.dev", "mig.aliquot.dev", "share.aliquot.dev"] &&
            !(c.?count.orValue(1) == 1 && c.?selectors.orValue([])
              .map(s, s.?cel.?expression.orValue(""))
              .exists(e, e.matches("[.](uuid|index|card) == ") && !e.contains("||"))),
            int(c.?count.orValue(1))) + [0]).max()).sum() < 7
      message: >-
        While this claim waits, kube-scheduler tries every order of the free GPUs on each node that
        is a little short, and places no other Pod meanwhile. For all of a node's GPUs, write one
        request for each index, as in Aliquot's examples/kubernetes/whole-node.yaml.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: costly-claims.aliquot.dev
spec:
  policyName: costly-claims.aliquot.dev
  validationActions: [Warn]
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
