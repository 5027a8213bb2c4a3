# What a case can expect. Each turns the pod as the server admits it with no policy into the pod as it
# should admit it now. $with is what it did admit, and $derived the level of the namespace's uid.
def left: .;
def both(first; second): first | second;

def added(condition):
  .spec.initContainers |= [
    $with[0].spec.initContainers[0]
    | if .name == "selinux-relabel" and condition then . else error("the first init container is \(.)") end
  ] + .;
def added: added(true);

# The owners are "pod" and names of containers.
def gives($level; owners):
  reduce owners as $owner (.;
    (.spec | if $owner == "pod" then . else (.containers, .initContainers, .ephemeralContainers)[]? | select(.name == $owner) end)
      .securityContext.seLinuxOptions.level = $level);

def spares_the_group: .spec.securityContext.fsGroupChangePolicy = "OnRootMismatch";
