PREFIX ?= /usr/local
CARGO ?= cargo
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
BINARY := $(TARGET)/release/relabel-helper
GENERATED := $(TARGET)/generated
UNIT := relabel-helper-watch.service
ARCHES ?= amd64 arm64
ROOT = $(DESTDIR)$(PREFIX)
SOURCES := Cargo.toml Cargo.lock $(shell find selinux-relabel relabel-helper -name '*.rs' -o -name Cargo.toml)
export CARGO TARGET

.PHONY: build demo test lint test-enforcing test-cluster test-admission test-deploy test-image test-publish bench \
	bench-guest install uninstall packages dist image publish policy install-policy install-policy-inherit uninstall-policy

build: $(GENERATED)/relabel-helper.1 policy

# A file target, so that `sudo make install` after `make` needs no cargo.
$(BINARY): $(SOURCES)
	@.ci/packages build
	$(CARGO) build --release --locked -p relabel-helper
	@touch $@

$(GENERATED)/relabel-helper.1: $(BINARY)
	$(BINARY) generate $(GENERATED)

demo:
	@.ci/packages build
	$(CARGO) build --locked -p relabel-helper
	@tests/demo $(TARGET)/debug/relabel-helper

test:
	@.ci/packages build test
	$(CARGO) test --locked

lint:
	@.ci/packages build lint
	$(CARGO) fmt --all --check
	tests/layers
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) clippy --locked --no-default-features --all-targets -- -D warnings
	$(CARGO) clippy --locked -p selinux-relabel --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --locked --workspace --no-deps --document-private-items
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --locked --no-deps -p selinux-relabel
	git grep -lE '^#!/(usr/)?bin/(env ba)?sh' -- ':!*.md' | xargs shellcheck tests/guest/cluster-files/*.sh tests/deploy/*.sh

test-enforcing: packages
	tests/guest/run enforcing $(TESTS)

test-cluster: packages $(if $(PREVIOUS),$(TARGET)/release-$(PREVIOUS))
	@.ci/packages image
	deploy/image/build $(TARGET)/image/guest.tar amd64
	tests/guest/run cluster $(SCENARIOS)

# The package, the image and the manifests of an earlier release, as its own recipes make them.
$(TARGET)/release-%:
	mkdir -p $@.source $@.new
	git archive $* | tar -x -C $@.source
	$(MAKE) -C $@.source dist image ARCHES=amd64 CARGO_TARGET_DIR=$@.source/target
	cp -r $@.source/deploy $@.source/target/dist/*.deb $@.source/target/image/relabel-helper.tar $@.new
	rm -r $@.source
	mv $@.new $@

test-admission:
	@.ci/packages apiserver
	tests/admission/run

test-deploy:
	@.ci/packages build apiserver promtool
	$(CARGO) build --locked -p relabel-helper
	tests/deploy/manifests $(TARGET)/debug/relabel-helper

test-image: image
	@.ci/packages test image-test
	tests/deploy/image $(TARGET)/image/relabel-helper.tar $(ARCHES)

test-publish: image
	@.ci/packages apiserver promtool publish
	tests/deploy/publish

bench: $(BINARY) $(TARGET)/go-chcon
	@.ci/packages bench
	$(CARGO) bench --locked -p benches --bench compare -- $(BINARY) $(TARGET)/go-chcon $(CASES)

bench-guest: packages $(TARGET)/go-chcon
	tests/guest/run bench

# Built in a throwaway Debian 13, whose opencontainers/selinux is recent enough.
$(TARGET)/go-chcon: benches/go-chcon.go
	@.ci/packages bench
	mmdebstrap --variant=apt --format=null --include=golang-go,golang-github-opencontainers-selinux-dev \
		--customize-hook='upload $< /main.go' \
		--customize-hook='chroot "$$1" env HOME=/tmp GO111MODULE=off GOPATH=/usr/share/gocode CGO_ENABLED=0 go build -o /go-chcon /main.go' \
		--customize-hook='chroot "$$1" dpkg-query -W golang-go golang-github-opencontainers-selinux-dev' \
		--customize-hook='download /go-chcon $@' trixie -
	chmod +x $@

policy install-policy install-policy-inherit uninstall-policy:
	@.ci/packages policy
	@$(MAKE) --no-print-directory -C policy $@ OUT=$(TARGET)/policy

install: build
	install -D -m 755 $(BINARY) "$(ROOT)/bin/relabel-helper"
	install -D -m 644 -t "$(ROOT)/share/selinux/packages" $(TARGET)/policy/*.pp $(TARGET)/policy/*.cil
	install -D -m 644 -t "$(ROOT)/share/man/man1" $(GENERATED)/*.1
	install -D -m 644 $(GENERATED)/relabel-helper.bash "$(ROOT)/share/bash-completion/completions/relabel-helper"
	install -D -m 644 -t "$(ROOT)/share/zsh/site-functions" $(GENERATED)/_relabel-helper
	install -D -m 644 -t "$(ROOT)/share/fish/vendor_completions.d" $(GENERATED)/relabel-helper.fish
	sed 's|@PREFIX@|$(PREFIX)|' relabel-helper/packaging/$(UNIT) | install -D -m 644 /dev/stdin "$(ROOT)/lib/systemd/system/$(UNIT)"
	$(if $(DESTDIR),,-PATH="$$PATH:/usr/local/sbin:/usr/local/bin" "$(ROOT)/bin/relabel-helper" renew-drop-in)

uninstall:
	$(if $(DESTDIR),,-systemctl disable --now --quiet $(UNIT) 2>/dev/null)
	$(if $(DESTDIR),,-"$(ROOT)/bin/relabel-helper" uninstall --binary "$(ROOT)/bin/relabel-helper")
	cd "$(ROOT)" && rm -f bin/relabel-helper share/selinux/packages/relabel_helper* share/man/man1/relabel-helper*.1 \
		share/bash-completion/completions/relabel-helper share/zsh/site-functions/_relabel-helper \
		share/fish/vendor_completions.d/relabel-helper.fish lib/systemd/system/$(UNIT)

packages: build
	@.ci/packages dist
	rm -rf $(addprefix $(TARGET)/dist/,root *.deb *.rpm *.tgz SHA256SUMS)
	$(MAKE) --no-print-directory install PREFIX=/usr DESTDIR=$(TARGET)/dist/root
	relabel-helper/packaging/packages $(TARGET)/dist

dist: packages
	$(if $(shell command -v apt-get),relabel-helper/packaging/static $(TARGET)/dist $(ARCHES),@echo "no static binaries: they are built only on Debian")
	$(if $(shell command -v helm || command -v micromamba),.ci/tool helm package --destination $(TARGET)/dist deploy/chart,@echo "no chart: it needs helm or micromamba")
	.ci/tool cargo-cyclonedx cyclonedx --format json --spec-version 1.5 --describe binaries
	mv relabel-helper/relabel-helper_bin.cdx.json $(TARGET)/dist/relabel-helper.cdx.json
	cd $(TARGET)/dist && sha256sum *relabel* > SHA256SUMS

image:
	@.ci/packages build image
	deploy/image/build $(TARGET)/image/relabel-helper.tar $(ARCHES)

# A name without a dot or a port would be an account on Docker Hub.
publish:
	@echo '$(REGISTRY)' | grep -qxE '(localhost|[a-z0-9.-]+[.:][a-z0-9]+)(:[0-9]+)?(/[a-z0-9._-]+)*/?' || \
		{ echo "REGISTRY must be a registry's host and perhaps a path, in lower case, as in: make publish REGISTRY=registry.example.com/team"; exit 2; }
	@.ci/packages publish
	@.ci/tool helm version --short
	@$(MAKE) --no-print-directory image
	deploy/publish $(TARGET)/image/relabel-helper.tar $(REGISTRY:/=)
