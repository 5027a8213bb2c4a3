// The relabel that CRI-O, containerd and Podman do: go-chcon LABEL PATH.
package main

import (
	"log"
	"os"

	"github.com/opencontainers/selinux/go-selinux"
)

func main() {
	if err := selinux.Chcon(os.Args[2], os.Args[1], true); err != nil {
		log.Fatal(err)
	}
}
