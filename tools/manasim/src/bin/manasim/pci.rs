// SPDX-License-Identifier: GPL-2.0

//! The PCI function as QEMU sees it: configuration space, BARs, interrupts and guest memory.

use crate::function::{BAR0_SIZE, Function};
use crate::network::Shared;
use crate::notify::VECTORS;
use std::fs::File;
use std::io::{ErrorKind, Result};
use std::path::Path;
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

const CONFIG_SIZE: usize = 4096;
const COMMAND: usize = 4;
const MEMORY_ENABLE: u8 = 1 << 1;
const MSIX_CAPABILITY: usize = 0x40;
const EXPRESS_CAPABILITY: usize = 0x50;
/// The upper byte of the device control register, whose top bit starts a function-level reset.
const START_RESET: usize = EXPRESS_CAPABILITY + 9;
/// QEMU itself emulates the MSI-X table and its pending bits, which are all that this BAR holds.
const MSIX_BAR: u32 = VFIO_PCI_BAR4_REGION_INDEX;
/// The command register, and the byte with MSI-X's enable and mask bits.
const WRITABLE: [usize; 3] = [COMMAND, COMMAND + 1, MSIX_CAPABILITY + 3];

struct Backend<'a> {
    shared: &'a Shared,
    adapter: usize,
    config: [u8; CONFIG_SIZE],
}

/// Serves one function until QEMU hangs up.
pub fn serve(
    path: &Path,
    shared: &Shared,
    adapter: usize,
) -> std::result::Result<(), vfio_user::Error> {
    let irqs = (0..VFIO_PCI_NUM_IRQS).map(|index| IrqInfo {
        index,
        flags: VFIO_IRQ_INFO_EVENTFD,
        count: match index {
            VFIO_PCI_MSIX_IRQ_INDEX => VECTORS,
            _ => 0,
        },
    });
    let regions = (0..VFIO_PCI_NUM_REGIONS).map(region);
    Server::new(path, true, irqs.collect(), regions.collect())?.run(&mut Backend {
        shared,
        adapter,
        config: config_space(),
    })
}

fn region(index: u32) -> ServerRegion {
    let size = match index {
        VFIO_PCI_BAR0_REGION_INDEX => BAR0_SIZE,
        MSIX_BAR => 0x2000,
        VFIO_PCI_CONFIG_REGION_INDEX => CONFIG_SIZE as u64,
        _ => 0,
    };
    ServerRegion {
        region_info: vfio_region_info {
            argsz: size_of::<vfio_region_info>() as u32,
            flags: match size {
                0 => 0,
                _ => VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE,
            },
            index,
            size,
            ..Default::default()
        },
        sparse_areas: Vec::new(),
        mmap_fd: None,
    }
}

fn config_space() -> [u8; CONFIG_SIZE] {
    let mut config = [0; CONFIG_SIZE];
    for (offset, word) in [
        (0x00, 0x00ba_1414), // device and vendor
        (0x04, 0x0010_0000), // has capabilities
        (0x08, 0x0200_0000), // an Ethernet controller
        (0x10, 0x0000_000c), // BAR0 is 64-bit and prefetchable
        (0x2c, 0x00b9_1414), // subsystem
        (0x34, MSIX_CAPABILITY as u32),
        (
            MSIX_CAPABILITY,
            ((VECTORS - 1) << 16) | ((EXPRESS_CAPABILITY as u32) << 8) | 0x11,
        ),
        (MSIX_CAPABILITY + 4, MSIX_BAR),
        (MSIX_CAPABILITY + 8, 0x1000 | MSIX_BAR),
        (EXPRESS_CAPABILITY, 0x0002_0010), // an endpoint
        (EXPRESS_CAPABILITY + 4, 1 << 28), // has a function-level reset
    ] {
        config[offset..offset + 4].copy_from_slice(&u32::to_le_bytes(word));
    }
    config
}

impl Backend<'_> {
    fn function<T>(&self, action: impl FnOnce(&mut Function) -> T) -> T {
        self.shared
            .with(|network| action(&mut network.functions[self.adapter]))
    }

    fn decodes_memory(&self) -> bool {
        self.config[COMMAND] & MEMORY_ENABLE != 0
    }

    fn write_config(&mut self, at: usize, byte: u8) {
        if WRITABLE.contains(&at) {
            self.config[at] = byte;
        } else if at == START_RESET && byte & 0x80 != 0 {
            self.config = config_space();
            self.function(|function| {
                function.reset();
                function.core.stats.function_resets += 1;
            });
        }
    }
}

impl ServerBackend for Backend<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> Result<()> {
        match region {
            VFIO_PCI_BAR0_REGION_INDEX if !self.decodes_memory() => data.fill(0xff),
            VFIO_PCI_BAR0_REGION_INDEX => self.function(|f| f.read_bar(offset, data)),
            VFIO_PCI_CONFIG_REGION_INDEX => {
                let bytes = self
                    .config
                    .get(offset as usize..offset as usize + data.len());
                data.copy_from_slice(bytes.ok_or(ErrorKind::InvalidInput)?);
            }
            _ => {}
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> Result<()> {
        match region {
            VFIO_PCI_BAR0_REGION_INDEX if self.decodes_memory() => {
                self.function(|f| f.write_bar(offset, data))
            }
            VFIO_PCI_CONFIG_REGION_INDEX => (offset as usize..)
                .zip(data)
                .for_each(|(at, &byte)| self.write_config(at, byte)),
            _ => {}
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> Result<()> {
        match file {
            Some(file) if flags.contains(DmaMapFlags::WRITE) => {
                self.function(|f| f.core.memory.map(address, size, file, offset))
            }
            // Firmware ROM.
            _ => Ok(()),
        }
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> Result<()> {
        self.function(|f| match flags.contains(DmaUnmapFlags::UNMAP_ALL) {
            true => f.core.memory = Default::default(),
            false => f.core.memory.unmap(address, size),
        });
        Ok(())
    }

    fn reset(&mut self) -> Result<()> {
        self.function(Function::reset);
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        _: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> Result<()> {
        if index == VFIO_PCI_MSIX_IRQ_INDEX {
            // A count of 0 disables every vector, and a vector without a file is disabled too.
            let count = if count == 0 { VECTORS } else { count };
            let mut files = files.into_iter();
            self.function(|f| {
                for vector in (start..VECTORS).take(count as usize) {
                    match files.next() {
                        Some(file) => f.core.vectors.insert(vector, file),
                        None => f.core.vectors.remove(&vector),
                    };
                }
            });
        }
        Ok(())
    }
}
