# Builds, loads and removes the SELinux modules. The top-level Makefile calls these targets.

OUT ?= ../target/policy
SEMODULE ?= semodule
# Fedora, RHEL and their kin ship container-selinux, whose engines are unconfined.
UNCONFINED_ENGINES := $(wildcard /usr/share/containers/selinux/contexts)
RELABEL := restorecon -Ri /usr/bin/relabel-helper /usr/local/bin/relabel-helper /run/selinux-relabel \
	/usr/local/libexec/selinux-relabel/relabel-helper

.PHONY: policy install-policy install-policy-inherit uninstall-policy

policy: $(OUT)/relabel_helper.pp $(OUT)/relabel_helper_inherit.cil

# Module format 19 is the newest that RHEL 8 reads.
$(OUT)/relabel_helper.pp: relabel_helper.te relabel_helper.fc
	mkdir -p $(OUT)
	checkmodule -M -m -c 19 -o $(OUT)/relabel_helper.mod relabel_helper.te
	semodule_package -o $@ -m $(OUT)/relabel_helper.mod -f relabel_helper.fc

$(OUT)/relabel_helper_inherit.cil: relabel_helper_inherit.cil
	install -D -m 644 $< $@

install-policy: $(OUT)/relabel_helper.pp
install-policy-inherit: $(OUT)/relabel_helper_inherit.cil
install-policy install-policy-inherit:
ifneq ($(if $(FORCE),,$(UNCONFINED_ENGINES)),)
	@echo "This policy needs no module. FORCE=1 loads it anyway."
else
	$(SEMODULE) -i $<
	$(RELABEL)
endif

uninstall-policy:
	all=$$($(SEMODULE) -l) && loaded=$$(echo "$$all" | awk '/^relabel_helper/ { print "-r", $$1 }') && \
		if [ -n "$$loaded" ]; then $(SEMODULE) $$loaded; fi
	$(RELABEL)
