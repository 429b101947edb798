# SPDX-License-Identifier: GPL-2.0

KDIR ?= /lib/modules/$(shell uname -r)/build
prefix ?= /usr/local

out := build/host

.PHONY: all modules command install uninstall deb vm-modules run test test-devices test-programs stress \
	test-package test-in-tree bench doc rust-analyzer format clean help

all: modules command ## build mana_rs.ko for the running kernel or for KDIR=DIR, and mana-rs

modules:
	+@source=$$(scripts/kernel-source "$(KDIR)") && tree=$$(KSRC=$$source scripts/kernel-tree "$(KDIR)") && \
		$(MAKE) -C "$$tree" M="$(CURDIR)" MO="$(CURDIR)/$(out)" modules

command:
	@scripts/command $(out)

install: ## install what make built; the driver stays as it is until mana-rs enable
	@scripts/install all "$(DESTDIR)" "$(prefix)" $(out)

uninstall: ## go back to mana_ib, and remove what make install put in place
	@scripts/install undo "$(DESTDIR)" "$(prefix)" $(out)

deb: ## build the DKMS package and a prebuilt one, in build/; with ARCH=arm64 in build/arm64-packages/
	@scripts/package/build $(filter arm64,$(ARCH))

vm-modules: ## build build/mana_rs.ko for the guest's stock kernel
	@scripts/build stock
	@cp build/stock/mana_rs.ko build

run: ## set everything up, boot a guest and show the driver at work
	@scripts/vm -- mana-demo

test: ## set everything up, and run the linters and all tests; ARCH=arm64 tests that instead
	$(if $(filter-out x86 x86_64 arm64,$(ARCH)),$(error ARCH is x86_64 or arm64, not $(ARCH)))
	@scripts/test $(if $(filter arm64,$(ARCH)),arm64)

test-devices: ## run the programs, DPDK, NVMe and NFS on every profile of the device
	@scripts/test devices

test-programs: ## run MPI, libfabric, sockets, Valkey and each RDMA protocol of the kernel
	@scripts/test apps

stress: ## run the races and the generated calls at full size
	@scripts/stress

test-package: deb ## install, upgrade and purge each kind of package on Debian 13; ARCH=arm64 tests that instead
	@tools/testing/package/$(if $(filter arm64,$(ARCH)),arm64,run)

test-in-tree: ## add the driver to the kernel's source, run kunit.py there, and build it as a module
	@tools/testing/kunit/in-tree

bench: ## compare this driver with the C driver
	@scripts/bench

doc: ## build the manual and the rustdoc of rust/, in build/doc
	@scripts/doc

rust-analyzer: ## write rust-project.json, which describes the kernel code to an editor
	@scripts/rust-analyzer

format: ## format the Rust sources
	@scripts/lint --fix

clean: ## remove what was built here; the cache of kernels stays
	rm -rf build

help: ## list the targets
	@sed -En 's/^([a-z-]+):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 16
