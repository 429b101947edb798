// SPDX-License-Identifier: GPL-2.0

//! Owning wrappers over libibverbs. Each object keeps its parents alive.

mod context;
mod cq;
mod memory;
mod pages;
mod qp;
mod wait;

pub use context::{Context, Event};
pub use cq::{Channel, Cq};

pub use memory::{ALL_ACCESS, Dm, Mr, Mw, Pd};
pub use pages::{HUGE_PAGE, PAGE, Pages, pattern, system_page};
pub use qp::{Path, Qp, Remote, Work};
pub use wait::{PATIENCE, eventually, readable, wait_for, wait_until};

/// libibverbs and the uverbs ABI, as their headers declare them.
#[allow(clippy::all, missing_docs, nonstandard_style, unsafe_op_in_unsafe_fn)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

use nix::{Result, errno::Errno};
use std::{any::Any, ffi::c_int, ops::Deref, ptr::NonNull, sync::Arc};

type Parent = Arc<dyn Any + Send + Sync>;
type Destructor<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// A counted reference to an object of libibverbs. The last one destroys it.
pub struct Handle<T>(Arc<Owned<T>>);

struct Owned<T> {
    object: NonNull<T>,
    destructor: Option<Destructor<T>>,
    _parents: Vec<Parent>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: As above.
unsafe impl<T> Sync for Owned<T> {}

impl<T: 'static> Handle<T> {
    /// Takes over the result of a constructor, which sets `errno` if it returns null.
    ///
    /// # Safety
    ///
    /// `object` is null or a new object that `destructor` frees and that needs only `parents`.
    unsafe fn new(object: *mut T, destructor: Destructor<T>, parents: Vec<Parent>) -> Result<Self> {
        let object = NonNull::new(object).ok_or_else(Errno::last)?;
        Ok(Self(Arc::new(Owned {
            object,
            destructor: Some(destructor),
            _parents: parents,
        })))
    }

    fn as_parent(&self) -> Parent {
        self.0.clone()
    }

    /// The object, for a call that has no wrapper.
    pub fn as_ptr(&self) -> *mut T {
        self.0.object.as_ptr()
    }

    /// Destroys the object now. If that fails, it lives until its context is closed.
    pub fn destroy(self) -> Result<()> {
        Arc::into_inner(self.0)
            .expect("the object is still in use")
            .destroy()
    }
}

impl<T> Owned<T> {
    fn destroy(&mut self) -> Result<()> {
        let Some(destructor) = self.destructor.take() else {
            return Ok(());
        };
        // SAFETY: No handle is left, and taking the destructor makes this the only call.
        status(unsafe { destructor(self.object.as_ptr()) })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        match self.destroy() {
            // After EIO the device is gone, and its objects with it.
            Ok(()) | Err(Errno::EIO) => {}
            Err(_) if std::thread::panicking() => {}
            Err(errno) => panic!("destroying {}: {errno}", std::any::type_name::<T>()),
        }
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: The object lives as long as any handle does.
        unsafe { self.0.object.as_ref() }
    }
}

/// Most verbs return an errno, but a few return its negative.
fn status(code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        _ => Err(Errno::from_raw(code.abs())),
    }
}
