# SPDX-License-Identifier: GPL-2.0

# Kconfig is not read for an external module.
ifdef KBUILD_EXTMOD
CONFIG_MANA_RS_INFINIBAND := m
$(foreach option,RUST INFINIBAND_USER_ACCESS MICROSOFT_MANA, \
	$(if $(CONFIG_$(option))$(filter %clean,$(MAKECMDGOALS)),, \
		$(error this kernel is built without CONFIG_$(option))))
endif

abi		:= rust/uapi/mana_abi.o
kernel_ext	:= rust/kernel_ext/kernel_ext.o
rdma		:= rust/rdma/rdma.o
gdma		:= rust/gdma/gdma.o
driver		:= $(if $(KBUILD_EXTMOD),drivers/infiniband/hw/mana_rs,driver)/mana_rs.o
abstractions	:= $(gdma) $(rdma) $(kernel_ext)

obj-$(CONFIG_MANA_RS_INFINIBAND) += mana_rs.o
mana_rs-y := $(driver) $(abi) $(abstractions) $(addsuffix shims.o,$(dir $(abstractions)))

include $(src)/scripts/Makefile.crates

$(eval $(call crate,$(abi),))
$(eval $(call crate,$(kernel_ext),))
$(eval $(call crate,$(rdma),$(kernel_ext)))
$(eval $(call crate,$(gdma),$(kernel_ext)))
$(eval $(call crate,$(driver),$(abi) $(abstractions)))
$(foreach object,$(abstractions),$(eval $(call shims,$(object))))

always-y += $(call documentation,$(abstractions))

$(obj)/$(rdma) $(obj)/$(rdma:.o=.doc): private rust_allowed_features := \
	arbitrary_self_types,cfi_encoding,used_with_arg

# Our header gives the ABI types, and the kernel's header gives the assertions on their layout.
$(eval $(call generate,$(abi),abi.rs,include/uapi/rdma/mana-abi.h,rust/uapi/parameters))
$(eval $(call generate,$(abi),layout.rs,rust/uapi/kernel_abi.h,rust/uapi/parameters))
$(obj)/rust/uapi/layout.rs: private bindgen_edit = -n '/^const _: \(\) = \{/,/^\};/p'

ifdef MANA_RS_TEST_MODULE
include $(src)/tools/testing/selftests/kernel/Kbuild.include
endif
