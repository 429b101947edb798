// SPDX-License-Identifier: GPL-2.0

//! Commands for DMA regions. The addresses of `listed` pages follow each of the first two.

use super::{Created, Handle};
use kernel::prelude::*;

bodies! {
    struct CreateRegion {
        len: u64,
        offset: u32,
        /// The page size is 4 KiB shifted left by this.
        page_order: u32,
        pages: u32,
        listed: u32,
    }

    struct AddPages {
        region: Handle,
        listed: u32,
        reserved: u32,
    }

    struct DestroyRegion {
        region: Handle,
    }
}

commands! {
    CreateRegion => Created {
        code: GDMA_CREATE_DMA_REGION = 25, to: Function, versions: (1, 1), bytes: (64, 40)
    }
    AddPages => () {
        code: GDMA_DMA_REGION_ADD_PAGES = 26, to: Function, versions: (1, 1), bytes: (56, 32)
    }
    DestroyRegion => () {
        code: GDMA_DESTROY_DMA_REGION = 27, to: Function, versions: (1, 1), bytes: (48, 32)
    }
}
