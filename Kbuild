# SPDX-License-Identifier: GPL-2.0

# Kconfig is not read for an external module.
ifdef KBUILD_EXTMOD
CONFIG_MANA_RS_INFINIBAND := m
$(foreach option,RUST INFINIBAND_USER_ACCESS MICROSOFT_MANA, \
	$(if $(CONFIG_$(option))$(filter %clean,$(MAKECMDGOALS)),, \
		$(error this kernel is built without CONFIG_$(option))))
endif

bindings	:= rust/bindings/rdma_bindings.o
abi		:= rust/uapi/mana_abi.o
kernel_ext	:= rust/kernel_ext/kernel_ext.o
rdma		:= rust/rdma/rdma.o
gdma		:= rust/gdma/gdma.o
driver		:= $(if $(KBUILD_EXTMOD),drivers/infiniband/hw/mana_rs,driver)/mana_rs.o

obj-$(CONFIG_MANA_RS_INFINIBAND) += mana_rs.o
mana_rs-y := $(driver) $(gdma) $(rdma) $(kernel_ext) $(abi) $(bindings) rust/helpers/helpers.o

include $(src)/scripts/Makefile.crates

$(eval $(call crate,$(bindings),))
$(eval $(call crate,$(abi),))
$(eval $(call crate,$(kernel_ext),$(bindings)))
$(eval $(call crate,$(rdma),$(bindings) $(kernel_ext)))
$(eval $(call crate,$(gdma),$(bindings) $(kernel_ext) $(rdma)))
$(eval $(call crate,$(driver),$(abi) $(kernel_ext) $(rdma) $(gdma)))

always-y += $(call documentation,$(kernel_ext) $(rdma) $(gdma))

CFLAGS_rust/helpers/helpers.o := -I$(src)/include -Wno-missing-prototypes -Wno-missing-declarations

$(eval $(call generate,$(bindings),bindings.rs,rust/helpers/helpers.c,rust/bindings/parameters))
$(obj)/$(bindings): private rust_allowed_features := cfi_encoding

# Our header gives the ABI types, and the kernel's header gives the assertions on their layout.
$(eval $(call generate,$(abi),abi.rs,include/uapi/rdma/mana-abi.h,rust/uapi/parameters))
$(eval $(call generate,$(abi),layout.rs,rust/uapi/kernel_abi.h,rust/uapi/parameters))
$(obj)/rust/uapi/layout.rs: private bindgen_edit = -n '/^const _: \(\) = \{/,/^\};/p'

ifdef MANA_RS_TEST_MODULE
include $(src)/tools/testing/selftests/kernel/Kbuild.include
endif
