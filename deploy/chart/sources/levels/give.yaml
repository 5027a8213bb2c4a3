apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: selinux-relabel-levels
spec:
  # A pod that slipped through would get a random level, and take the volume from the others.
  failurePolicy: Fail
  # A webhook or another policy may add a claim or a container later.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}

  # There are no matchConditions, since they cannot see the namespace and the checks need the same answers.
  variables:
    - name: pinned
      expression: namespaceObject.metadata.?annotations[?'selinux-relabel/level'].optMap(text, text.trim())
    # Plain s0 is open to every pod, and a range such as c0.c1023 would open others' files to this one.
    - name: complaint
      expression: >-
        variables.pinned.optMap(level,
          level.startsWith('s0:') && [level.substring(3).split(',')].all(list, list.all(c,
            c.matches('^c([0-9]|[1-9][0-9]{1,2}|10[01][0-9]|102[0-3])$') && list.exists_one(d, d == c))) ? '' :
          'the annotation selinux-relabel/level of the namespace ' + request.namespace + ' is '
          + strings.quote(level.size() > 100 ? level.substring(0, 100) + '...' : level)
          + ', but must be like s0:c5,c26: "s0:" and different categories from c0 to c1023, with no spaces or ranges'
        ).orValue('')
    # One category from each quarter of c0 to c1023, by the uid's first four bytes. So they ascend and no
    # three are consecutive, and the kernel reads the level back as it is spelled.
    - name: derived
      expression: >-
        's0:' + [0, 1, 2, 3].map(i, 'c' + string(256 * i
          + 16 * '0123456789abcdef'.indexOf(string(dyn(namespaceObject.metadata).uid).charAt(2 * i))
          + '0123456789abcdef'.indexOf(string(dyn(namespaceObject.metadata).uid).charAt(2 * i + 1)))).join(',')
    # Not respelled, since kubelet compares levels as strings.
    - name: namespaceLevel
      expression: "variables.complaint == '' ? variables.pinned.orValue(variables.derived) : ''"

    # OpenShift gives levels itself. Kubelet runs a static pod from its file, and the mirror must match that.
    - name: isOurs
      expression: >-
        !namespaceObject.metadata.?annotations[?'openshift.io/sa.scc.mcs'].hasValue()
        && !object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()
        && object.spec.?os.?name.orValue('') != 'windows'
        && object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') != 'windows'
    - name: isNew
      expression: request.operation == 'CREATE'
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
    # The containers that this request brings. The others can no longer be changed.
    - name: added
      expression: >-
        variables.isNew ? variables.containers :
        object.spec.?ephemeralContainers.orValue([]).filter(c,
          !oldObject.spec.?ephemeralContainers.orValue([]).exists(old, old.name == c.name))
    # A raw block device has no files to label.
    - name: hasClaim
      expression: >-
        object.spec.?volumes.orValue([]).exists(v, has(v.persistentVolumeClaim)
          && !variables.containers.exists(c, c.?volumeDevices.orValue([]).exists(d, d.name == v.name)))

    # The pod's options have no variable, since `.?` finds no field in a variable that holds an optional.
    - name: podLevel
      expression: string(object.spec.?securityContext.?seLinuxOptions.?level.orValue(''))
    - name: level
      expression: "variables.podLevel != '' ? variables.podLevel : variables.namespaceLevel"
    # Unconfined pods too: an engine relabels for them as well, with a random level if they have none.
    # A container's options replace the pod's as a whole. A running pod without a level has a random one,
    # which nothing here can give to its ephemeral containers.
    - name: isWanted
      expression: >-
        variables.isOurs && variables.hasClaim && (variables.isNew || variables.podLevel != '')
        && variables.added.exists(c, c.?securityContext.?seLinuxOptions
          .or(object.spec.?securityContext.?seLinuxOptions).?level.orValue('') == '')
    - name: lacking
      expression: >-
        variables.added.filter(c, c.?securityContext.?seLinuxOptions.hasValue()
          && c.securityContext.seLinuxOptions.?level.orValue('') == '').map(c, c.name)
    - name: owners
      expression: >-
        ['/spec']
        + object.spec.containers.transformList(i, c,
          c.name in variables.lacking, '/spec/containers/' + string(i))
        + object.spec.?initContainers.orValue([]).transformList(i, c,
          c.name in variables.lacking, '/spec/initContainers/' + string(i))
        + object.spec.?ephemeralContainers.orValue([]).transformList(i, c,
          c.name in variables.lacking, '/spec/ephemeralContainers/' + string(i))

  mutations:
    # The server has given the pod a securityContext by now. After a bad annotation the pod stays as it
    # is, for check-pods.yaml to refuse.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.isWanted || variables.level == '' ? [] :
          (object.spec.?securityContext.?seLinuxOptions.hasValue()
            ? [] : [JSONPatch{op: 'add', path: '/spec/securityContext/seLinuxOptions', value: {}}])
          + variables.owners.map(owner, JSONPatch{
              op: 'add', path: owner + '/securityContext/seLinuxOptions/level', value: variables.level})
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: selinux-relabel-levels
spec:
  policyName: selinux-relabel-levels
  matchResources:
    namespaceSelector:
      matchLabels: {selinux-relabel/levels: enabled}
