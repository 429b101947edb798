# SPDX-License-Identifier: GPL-2.0

KDIR ?= /lib/modules/$(shell uname -r)/build

.PHONY: modules vm-modules run test stress bench format clean help

modules: ## build mana_rs.ko for the running kernel, or for KDIR=DIR
	+@tree=$$(scripts/kernel-tree "$(KDIR)") && \
		$(MAKE) -C "$$tree" M="$(CURDIR)" MO="$(CURDIR)/build/host" modules

vm-modules: ## build build/mana_rs.ko for the guest's stock kernel
	@scripts/build stock
	@cp build/stock/mana_rs.ko build

run: ## set everything up, boot a guest and show the driver at work
	@scripts/vm -- mana-demo

test: ## set everything up, and run the linters and all tests
	@scripts/test

stress: ## run the races and the generated calls at full size
	@scripts/stress

bench: ## compare this driver with the C driver
	@scripts/bench

format: ## format the Rust sources
	@scripts/lint --fix

clean: ## remove what was built here; the cache of kernels stays
	rm -rf build

help: ## list the targets
	@sed -En 's/^([a-z-]+):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 16
