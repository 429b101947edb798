// SPDX-License-Identifier: GPL-2.0

//! The uverbs file: its `write` and `ioctl` commands, its events, and the handles that it gives.

use super::{Created, Request};
use crate::{Pages, readable, sys::*, system_page};
use nix::{Result, errno::Errno, fcntl::OFlag, sys::stat::Mode, unistd};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock};
use std::{fs, ptr, slice, time::Duration};

/// A type of the ABI.
///
/// # Safety
///
/// It has no padding, and any bytes are a valid value.
pub unsafe trait Plain: Sized {
    /// Its bytes.
    fn bytes(&self) -> &[u8] {
        // SAFETY: Without padding, every byte is initialised.
        unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), size_of::<Self>()) }
    }

    /// The value at the start of `bytes`.
    fn parse(bytes: &[u8]) -> Self {
        // SAFETY: The slice is long enough, and any bytes are valid.
        unsafe {
            bytes[..size_of::<Self>()]
                .as_ptr()
                .cast::<Self>()
                .read_unaligned()
        }
    }
}

macro_rules! plain {
    ($($name:ty)*) => {
        // SAFETY: These hold only integers, and the ABI spells out its padding as fields.
        $(unsafe impl Plain for $name {})*
    };
}

plain! {
    () u32 u64
    ib_uverbs_cmd_hdr ib_uverbs_ex_cmd_hdr ib_uverbs_ioctl_hdr ib_uverbs_attr
    ib_uverbs_async_event_desc ib_uverbs_get_context_resp ib_uverbs_alloc_pd_resp
    ib_uverbs_reg_mr ib_uverbs_reg_mr_resp ib_uverbs_alloc_mw ib_uverbs_alloc_mw_resp
    ib_uverbs_create_cq ib_uverbs_create_cq_resp ib_uverbs_ex_create_wq ib_uverbs_ex_create_wq_resp
    ib_uverbs_ex_create_rwq_ind_table_resp ib_uverbs_ex_create_qp ib_uverbs_ex_create_qp_resp
    ib_uverbs_ex_modify_qp ib_uverbs_query_qp ib_uverbs_query_qp_resp
    ib_uverbs_create_srq ib_uverbs_create_ah
    mana_ib_alloc_ucontext_resp mana_ib_alloc_pd mana_ib_alloc_pd_resp
    mana_ib_create_cq mana_ib_create_cq_resp mana_ib_create_wq
    mana_ib_create_qp mana_ib_create_qp_resp mana_ib_create_qp_rss mana_ib_create_qp_rss_resp
    mana_ib_create_rc_qp mana_ib_create_rc_qp_resp mana_ib_create_uc_qp mana_ib_create_uc_qp_resp
}

// SAFETY: An array adds no padding to its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// A `write` command, by its number.
#[derive(Clone, Copy)]
pub enum Command {
    /// If it has a reply, its request starts with the reply's address, which `call` fills in.
    Classic(u32),
    Extended(u32),
}

impl Command {
    /// The message that carries the core's request and the driver's, and asks for their replies,
    /// of the sizes in `replies`, at address `response`.
    pub fn frame(self, [core, driver]: [&[u8]; 2], response: u64, replies: [usize; 2]) -> Vec<u8> {
        let words = |bytes: usize, unit: usize| u16::try_from(bytes / unit).expect("it fits");
        match self {
            Self::Classic(command) => {
                let address = if replies == [0; 2] {
                    &[]
                } else {
                    response.bytes()
                };
                let body = [address, core.get(address.len()..).unwrap_or(&[]), driver].concat();
                let header = ib_uverbs_cmd_hdr {
                    command,
                    in_words: words(size_of::<ib_uverbs_cmd_hdr>() + body.len(), 4),
                    out_words: words(replies[0] + replies[1], 4),
                };
                [header.bytes(), &body].concat()
            }
            Self::Extended(command) => {
                let header = ib_uverbs_cmd_hdr {
                    command: command | IB_USER_VERBS_CMD_FLAG_EXTENDED,
                    in_words: words(core.len(), 8),
                    out_words: words(replies[0], 8),
                };
                let extension = ib_uverbs_ex_cmd_hdr {
                    response,
                    provider_in_words: words(driver.len(), 8),
                    provider_out_words: words(replies[1], 8),
                    cmd_hdr_reserved: 0,
                };
                [header.bytes(), extension.bytes(), core, driver].concat()
            }
        }
    }
}

/// A way to spoil the driver's part of a `write` command.
#[derive(Clone, Copy, Debug)]
pub enum Damage {
    /// The driver's reply goes to a read-only page.
    UnwritableReply,
    /// The driver's request is cut or extended to `length` bytes. New bytes are `fill`.
    RequestLength { length: usize, fill: u8 },
}

/// An asynchronous event. `element` is the object's `user_handle`, or a port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub kind: ibv_event_type,
    pub element: u64,
}

/// An open uverbs file.
#[derive(Clone)]
pub struct Context(Arc<File>);

struct File {
    commands: OwnedFd,
    events: OnceLock<OwnedFd>,
    damage: Mutex<Option<Damage>>,
}

nix::ioctl_readwrite!(verbs_ioctl, 0x1b, 1, ib_uverbs_ioctl_hdr);

impl Context {
    /// Opens the device called `name`, and makes its user context.
    pub fn open(name: &str) -> Result<Self> {
        let context = Self::open_file(name)?;
        context.get_context()?;
        Ok(context)
    }

    /// Opens the device called `name`, without a user context.
    pub fn open_file(name: &str) -> Result<Self> {
        let node = fs::read_dir("/sys/class/infiniband_verbs")
            .map_err(|_| Errno::ENODEV)?
            .flatten()
            .find(|node| {
                fs::read_to_string(node.path().join("ibdev")).is_ok_and(|is| is.trim() == name)
            })
            .ok_or(Errno::ENODEV)?;
        let path = std::path::Path::new("/dev/infiniband").join(node.file_name());
        let commands = nix::fcntl::open(&path, OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::empty())?;
        Ok(Self(Arc::new(File {
            commands,
            events: OnceLock::new(),
            damage: Mutex::new(None),
        })))
    }

    /// Makes the user context. Returns the number of completion vectors, and the driver's reply.
    pub fn get_context(&self) -> Result<(u32, mana_ib_alloc_ucontext_resp)> {
        let (core, driver): (ib_uverbs_get_context_resp, _) = self.call(
            Command::Classic(IB_USER_VERBS_CMD_GET_CONTEXT),
            0u64.bytes(),
            &[],
        )?;
        // SAFETY: The kernel has just opened this descriptor for us.
        self.0
            .events
            .get_or_init(|| unsafe { OwnedFd::from_raw_fd(core.async_fd as i32) });
        Ok((core.num_comp_vectors, driver))
    }

    /// Maps a part of the file. The doorbell page is at offset 0.
    pub fn map(&self, offset: i64, size: usize) -> Result<Pages> {
        Pages::of_file(&self.0.commands, offset, size)
    }

    /// The next asynchronous event, if one comes within `limit`.
    pub fn next_event(&self, limit: Duration) -> Option<Event> {
        let events = self.0.events.get()?.as_fd();
        let mut bytes = [0; size_of::<ib_uverbs_async_event_desc>()];
        readable(events, limit)
            .then(|| unistd::read(events, &mut bytes))?
            .ok()?;
        let event = ib_uverbs_async_event_desc::parse(&bytes);
        Some(Event {
            kind: event.event_type,
            element: event.element,
        })
    }

    /// The `user_handle` of each QP that has got a fatal event since the last call.
    pub fn failed_qps(&self) -> Vec<u64> {
        std::iter::from_fn(|| self.next_event(Duration::ZERO))
            .filter_map(|event| (event.kind == IBV_EVENT_QP_FATAL).then_some(event.element))
            .collect()
    }

    /// Spoils the next `write` command.
    pub fn damage_next(&self, damage: Damage) {
        *self.0.damage.lock().unwrap() = Some(damage);
    }

    /// Sends a `write` command, and returns the core's reply and the driver's.
    pub fn call<Core: Plain, Driver: Plain>(
        &self,
        command: Command,
        core: &[u8],
        driver: &[u8],
    ) -> Result<(Core, Driver)> {
        let (core_size, driver_size) = (size_of::<Core>(), size_of::<Driver>());
        let mut driver = driver.to_vec();
        let mut reply = vec![0u8; core_size + driver_size];
        let mut response = if reply.is_empty() {
            0
        } else {
            reply.as_mut_ptr() as u64
        };
        let guarded;
        let damage = self.0.damage.lock().unwrap().take();
        match damage {
            Some(Damage::RequestLength { length, fill }) => driver.resize(length, fill),
            Some(Damage::UnwritableReply) => {
                guarded = Pages::new(2 * system_page());
                guarded.protect_from(system_page());
                response = guarded.address() + (system_page() - core_size) as u64;
            }
            None => {}
        }

        let message = command.frame([core, &driver], response, [core_size, driver_size]);
        unistd::write(&self.0.commands, &message)?;
        Ok((Core::parse(&reply), Driver::parse(&reply[core_size..])))
    }

    /// Calls an `ioctl` method. An attribute is an id, a length and a value; a handle has length 0.
    /// Returns the values as the kernel left them.
    ///
    /// # Safety
    ///
    /// The value of an output attribute is the address of that many writable bytes.
    pub unsafe fn method(
        &self,
        object: u32,
        method: u32,
        attributes: &[(u32, u16, u64)],
    ) -> Result<Vec<u64>> {
        // The header takes three words, and each attribute two, of which the second is its value.
        let header = ib_uverbs_ioctl_hdr {
            length: 8 * (3 + 2 * attributes.len() as u16),
            object_id: object as u16,
            method_id: method as u16,
            num_attrs: attributes.len() as u16,
            driver_id: RDMA_DRIVER_MANA,
            ..Default::default()
        };
        let mut words = <[u64; 3]>::parse(header.bytes()).to_vec();
        for &(id, len, value) in attributes {
            let flags = UVERBS_ATTR_F_MANDATORY as u16;
            let attribute = ib_uverbs_attr {
                attr_id: id as u16,
                len,
                flags,
                ..Default::default()
            };
            words.extend([u64::parse(attribute.bytes()), value]);
        }
        // SAFETY: The buffer is as long as its header says, and the caller vouches for the outputs.
        unsafe { verbs_ioctl(self.0.commands.as_raw_fd(), words.as_mut_ptr().cast()) }?;
        Ok(words.into_iter().skip(4).step_by(2).collect())
    }

    /// Sends a command that creates an object of `kind`, whose handle `handle` finds in the reply.
    pub(super) fn create<Core: Plain, Driver: Plain>(
        &self,
        command: Command,
        request: Request<impl Plain, impl Plain>,
        kind: u32,
        handle: fn(&Core) -> u32,
    ) -> Result<Created<Core, Driver>> {
        let (core, driver) = self.call(command, request.core.bytes(), request.driver.bytes())?;
        Ok(Created {
            object: self.own(kind, handle(&core)),
            core,
            driver,
            rings: request.rings,
        })
    }

    pub(super) fn own(&self, kind: u32, handle: u32) -> Object {
        Object {
            context: self.clone(),
            kind: Some(kind),
            handle,
        }
    }
}

impl AsFd for Context {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.commands.as_fd()
    }
}

/// The handle of a kernel object.
pub struct Object {
    pub(super) context: Context,
    /// A `UVERBS_OBJECT_*`, until the object is destroyed.
    kind: Option<u32>,
    pub handle: u32,
}

impl Object {
    /// Destroys the object now. After an error it is still there.
    pub fn destroy(&mut self) -> Result<()> {
        use Command::{Classic, Extended};
        let Self {
            ref context,
            handle,
            ..
        } = *self;
        let bare = |command| {
            context
                .call::<(), ()>(Classic(command), handle.bytes(), &[])
                .map(drop)
        };
        let counting = |command| {
            context
                .call::<u64, ()>(Classic(command), [0, 0, handle, 0].bytes(), &[])
                .map(drop)
        };
        let extended = [0, handle];
        match self.kind {
            None => Ok(()),
            Some(UVERBS_OBJECT_PD) => bare(IB_USER_VERBS_CMD_DEALLOC_PD),
            Some(UVERBS_OBJECT_MR) => bare(IB_USER_VERBS_CMD_DEREG_MR),
            Some(UVERBS_OBJECT_MW) => bare(IB_USER_VERBS_CMD_DEALLOC_MW),
            Some(UVERBS_OBJECT_CQ) => counting(IB_USER_VERBS_CMD_DESTROY_CQ),
            Some(UVERBS_OBJECT_QP) => counting(IB_USER_VERBS_CMD_DESTROY_QP),
            Some(UVERBS_OBJECT_WQ) => context
                .call::<[u64; 2], ()>(
                    Extended(IB_USER_VERBS_EX_CMD_DESTROY_WQ),
                    extended.bytes(),
                    &[],
                )
                .map(drop),
            Some(UVERBS_OBJECT_RWQ_IND_TBL) => {
                let command = Extended(IB_USER_VERBS_EX_CMD_DESTROY_RWQ_IND_TBL);
                context
                    .call::<(), ()>(command, extended.bytes(), &[])
                    .map(drop)
            }
            Some(UVERBS_OBJECT_DM) => {
                let attributes = [(UVERBS_ATTR_FREE_DM_HANDLE, 0, handle.into())];
                // SAFETY: There is no output attribute.
                unsafe { context.method(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE, &attributes) }
                    .map(drop)
            }
            Some(other) => unreachable!("no object of kind {other} is ever made"),
        }?;
        self.kind = None;
        Ok(())
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        match self.destroy() {
            // After EIO the device is gone. After EBUSY, closing the file will destroy the object.
            Ok(()) | Err(Errno::EIO | Errno::EBUSY) => {}
            Err(_) if std::thread::panicking() => {}
            Err(errno) => panic!("destroying an object of kind {:?}: {errno}", self.kind),
        }
    }
}
