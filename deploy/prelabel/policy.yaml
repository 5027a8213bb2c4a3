apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: selinux-relabel
spec:
  # A pod that lacks the container starts all the same, after CRI-O's own walk.
  failurePolicy: Ignore
  # A webhook may add the claim later.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}

  matchConditions:
    - name: has-volumes
      expression: has(object.spec.volumes)
    # Kubelet runs a static pod from its file, and the mirror must match that.
    - name: is-no-mirror
      expression: "!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()"
    - name: is-not-for-windows
      expression: >-
        object.spec.?os.?name.orValue('') != 'windows'
        && object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') != 'windows'
    # CRI-O gives the containers of such a pod no mount label.
    - name: has-its-own-namespaces
      expression: "!object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false)"

  variables:
    # kustomization.yaml sets these two, by their position.
    - name: image
      expression: "'localhost/relabel-helper:0.4.0'"
    - name: command
      expression: "['relabel-helper', '--version']"

    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])

    # What the hook would label ahead: all but the kinds below, and raw block devices.
    - name: lasting
      expression: >-
        object.spec.volumes.filter(v,
          !(has(v.configMap) || has(v.secret) || has(v.projected) || has(v.downwardAPI)
            || has(v.emptyDir) || has(v.gitRepo) || has(v.image) || has(v.hostPath)
            || has(v.nfs) || has(v.csi))
          && !variables.containers.exists(c, c.?volumeDevices.orValue([]).exists(d, d.name == v.name)))
    # A claim that is made for the pod is empty, unless it is a copy of something.
    - name: mayBeLarge
      expression: >-
        variables.lasting.exists(v, has(v.persistentVolumeClaim)
          || v.?ephemeral.?volumeClaimTemplate.?spec.?dataSource.hasValue()
          || v.?ephemeral.?volumeClaimTemplate.?spec.?dataSourceRef.hasValue())
    # The hook cannot see how later containers mount a volume, so one that is unmounted, read-only
    # or used by subPath rules out the pod. The rest of such a volume may be other pods'.
    - name: usesAllWhole
      expression: >-
        variables.lasting.all(v,
          !v.?persistentVolumeClaim.?readOnly.orValue(false)
          && variables.containers.exists(c, c.?volumeMounts.orValue([]).exists(m,
            m.name == v.name && !m.?readOnly.orValue(false)))
          && !variables.containers.exists(c, c.?volumeMounts.orValue([]).exists(m,
            m.name == v.name && (m.?subPath.orValue('') != '' || m.?subPathExpr.orValue('') != ''))))

    # For each container the user, type and level: its own, or else the pod's.
    - name: labels
      expression: >-
        variables.containers.map(c, [
          c.?securityContext.?seLinuxOptions.?user
            .or(object.spec.?securityContext.?seLinuxOptions.?user).orValue(''),
          c.?securityContext.?seLinuxOptions.?type
            .or(object.spec.?securityContext.?seLinuxOptions.?type).orValue(''),
          c.?securityContext.?seLinuxOptions.?level
            .or(object.spec.?securityContext.?seLinuxOptions.?level).orValue('')])
    - name: hasOneLabel
      expression: >-
        variables.labels.all(l,
          l[0] == variables.labels[0][0] && l[1] != 'spc_t' && l[2] == variables.labels[0][2])

    - name: isWanted
      expression: >-
        variables.mayBeLarge && variables.usesAllWhole && variables.hasOneLabel
        && !variables.containers.exists(c, c.name == 'selinux-relabel')

    # What the cluster admits for the pod's first container, it admits for ours.
    - name: first
      expression: object.spec.containers[0]
    # OpenShift refuses a user outside the namespace's range, and gives one to a container that has none.
    - name: choosesUser
      expression: "!namespaceObject.metadata.?annotations[?'openshift.io/sa.scc.uid-range'].hasValue()"
    - name: user
      expression: >-
        [variables.first.?securityContext.?runAsUser.orValue(0),
         object.spec.?securityContext.?runAsUser.orValue(0), dyn(65534)].filter(id, id != 0)[0]
    # Init containers run before the others, so equal resources change neither the pod's total, which
    # a quota counts, nor its QoS class. Devices and huge pages are not copied.
    - name: copied
      expression: >-
        ['cpu', 'memory', 'ephemeral-storage']
          .filter(r, variables.first.?resources.?requests[?r].hasValue())
          .map(r, '/resources/requests/' + r)
        + ['cpu', 'memory', 'ephemeral-storage']
          .filter(r, variables.first.?resources.?limits[?r].hasValue())
          .map(r, '/resources/limits/' + r)
        + ['seLinuxOptions', 'runAsUser', 'runAsNonRoot']
          .filter(field, variables.first.?securityContext[?field].hasValue())
          .map(field, '/securityContext/' + field)
    - name: hasSeccomp
      expression: >-
        variables.first.?securityContext.?seccompProfile.hasValue()
        || object.spec.?securityContext.?seccompProfile.hasValue()

  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.isWanted ? [] :
          (has(object.spec.initContainers)
            ? [] : [JSONPatch{op: 'add', path: '/spec/initContainers', value: []}])
          + [JSONPatch{op: 'add', path: '/spec/initContainers/0', value: {
              'name': dyn('selinux-relabel'),
              'image': dyn(variables.image),
              'imagePullPolicy': dyn('IfNotPresent'),
              'command': dyn(variables.command),
              'resources': dyn({'requests': {}, 'limits': {}}),
              'securityContext': dyn({
                'allowPrivilegeEscalation': dyn(false),
                'readOnlyRootFilesystem': dyn(true),
                'capabilities': dyn({'drop': ['ALL']})})}}]
          + variables.copied.map(path, JSONPatch{
              op: 'copy', from: '/spec/containers/0' + path, path: '/spec/initContainers/0' + path})
          + (variables.choosesUser
            ? [JSONPatch{op: 'add', path: '/spec/initContainers/0/securityContext/runAsUser', value: variables.user},
               JSONPatch{op: 'add', path: '/spec/initContainers/0/securityContext/runAsNonRoot', value: true}] : [])
          + (variables.hasSeccomp
            ? [JSONPatch{op: 'add', path: '/spec/initContainers/0/securityContext/seccompProfile',
                value: {'type': 'RuntimeDefault'}}] : [])
