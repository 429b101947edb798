// SPDX-License-Identifier: GPL-2.0

//! A kernel CQ: polling, arming and overruns.

use super::cursor::{Cursor, Place};
use crate::{
    hw::{
        self,
        arming::{self, CqSink},
    },
    wire::{
        cqe::{self, Body, Cqe, Trailer},
        doorbell,
    },
};
use gdma::KernelDoorbell;
use kernel::{
    dma::CoherentView,
    io::{io_project, io_read, io_write, Io},
    new_spinlock_irq,
    num::casts::u32_as_usize,
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        barrier::{dma_mb, Read},
        Arc, ArcBorrow, SpinLockIrq,
    },
};
use kernel_ext::{dma::Ring, xarray::IrqXArray};
use rdma::wc::WcArray;

/// An index of a CQ's table of QPs. An even one stands for a source of CQEs, an odd one for a side.
pub(super) type Tag = u32;

/// Returns a tag that no other side has, even once the device has given its ids to another QP.
pub(super) fn new_side_tag() -> Tag {
    static NEXT: Atomic<Tag> = Atomic::new(1);
    NEXT.fetch_add(2, Relaxed)
}

/// Returns the tag for a [`Trailer::source`].
pub(super) fn source_tag(source: u32) -> Tag {
    2 * source
}

/// What a CQ needs of its QPs.
pub(crate) trait Polled: Sized + 'static {
    /// Returns the [`Trailer::source`] of the CQEs of each side.
    fn sources(&self) -> [u32; 2];

    /// Applies a CQE that was in `cq`. `out` has room for one completion. Returns the tag of a side
    /// that has completions that did not fit.
    fn take(
        &self,
        cq: &Poller<Self>,
        trailer: Trailer,
        cqe: &Body,
        out: &mut WcArray<'_>,
    ) -> Option<Tag>;

    /// Hands out what a side has. With `flush`, its CQ has been read to the end. Returns whether
    /// some completions did not fit.
    fn hand_out(&self, side: Tag, out: &mut WcArray<'_>, flush: bool) -> bool;

    /// Tells whether the device writes no more CQEs for the QP.
    fn is_still(&self) -> bool;

    /// Takes note that a CQ of the QP has lost entries.
    fn report_overrun(&self);
}

/// What a poll changes.
struct Reader<Q> {
    cursor: Cursor,
    /// A send side that had more completions than the last poll had room for.
    unfinished: Option<Tag>,
    /// The QP of the last entry, which the next is usually for. Never the last reference.
    recent: Option<Arc<Q>>,
    overrun: bool,
}

/// Reads a CQ, and hands each entry to the `Q` that it is for.
#[pin_data]
pub(crate) struct Poller<Q: 'static> {
    /// The QPs by [`Tag`]. A mark means that a side has requests to flush.
    #[pin]
    qps: IrqXArray<Arc<Q>>,
    #[pin]
    reader: SpinLockIrq<Reader<Q>>,
    pub(crate) cq: Arc<hw::cq::Cq>,
    ring: Arc<Ring>,
    doorbell: KernelDoorbell,
    sink: Arc<CqSink>,
    overrun_to_report: AtomicFlag,
}

impl<Q: Polled> Poller<Q> {
    pub(crate) fn new(
        cq: Arc<hw::cq::Cq>,
        ring: Arc<Ring>,
        doorbell: &KernelDoorbell,
        sink: &Arc<CqSink>,
    ) -> Result<Arc<Self>> {
        let cursor = Cursor::new((ring.size() / size_of::<Cqe>()).try_into()?);
        let reader = Reader {
            cursor,
            unfinished: None,
            recent: None,
            overrun: false,
        };
        let poller = pin_init!(Self {
            qps <- IrqXArray::new(),
            reader <- new_spinlock_irq!(reader, "mana_rs::cq"),
            cq,
            ring,
            doorbell: doorbell.clone(),
            sink: sink.clone(),
            overrun_to_report: AtomicFlag::new(false),
        });
        Arc::pin_init(poller, GFP_KERNEL)
    }

    #[inline]
    fn entry(&self, index: u32) -> CoherentView<'_, Cqe> {
        self.ring.at(u32_as_usize(index))
    }

    #[inline]
    fn trailer(&self, index: u32) -> Trailer {
        Trailer::from(io_read!(self.entry(index), .trailer))
    }

    fn place(&self, cursor: &Cursor, index: u32) -> Place {
        cursor.place(index, self.trailer(index).lap().get())
    }

    fn ring_doorbell(&self, cursor: &Cursor, index: u32, arm: bool) {
        let value = doorbell::completion(self.cq.id, cursor.entries, index, arm);
        self.doorbell.ring::<{ doorbell::COMPLETION }>(value);
    }

    #[inline]
    fn advance(&self, cursor: &mut Cursor) {
        if let Some(index) = cursor.advance() {
            self.ring_doorbell(cursor, index, false);
        }
    }

    fn arm_device(&self, cursor: &mut Cursor) {
        if let Some(index) = cursor.arm(|cursor, index| self.place(cursor, index) == Place::Written)
        {
            self.ring_doorbell(cursor, index, true);
        }
    }

    /// Takes the next entry. After an overrun there is none, until the reader has caught up.
    #[inline]
    fn read(&self, reader: &mut Reader<Q>) -> Option<(Trailer, Body)> {
        let index = reader.cursor.head;
        let trailer = self.trailer(index);
        match reader.cursor.place(index, trailer.lap().get()) {
            _ if reader.overrun => return None,
            Place::Pending => return None,
            Place::Overrun => {
                reader.overrun = true;
                self.overrun_to_report.store(true, Relaxed);
                self.sink.defer();
                return None;
            }
            Place::Written => dma_mb(Read),
        }
        let body = io_project!(self.entry(index), .body).copy_read();
        self.advance(&mut reader.cursor);
        Some((trailer, body))
    }

    /// Visits only the QPs that have something to report, however many there are.
    #[inline]
    pub(crate) fn poll(&self, out: &mut WcArray<'_>) {
        let reader = &mut *self.reader.lock();
        if let Some(tag) = reader.unfinished {
            let qps = self.qps.lock();
            if !qps.get(tag).is_some_and(|qp| qp.hand_out(tag, out, false)) {
                reader.unfinished = None;
            }
        }
        // Locked when it is first needed. From then on, no QP can be marked.
        let mut table = None;
        // Interrupts are off, so a device that never stops writing must not keep this going.
        for budget in (0..=reader.cursor.entries + 2).rev() {
            if out.is_full() || budget == 0 {
                return;
            }
            let Some((trailer, body)) = self.read(reader) else {
                if table.is_some() || self.qps.first_marked().is_none() {
                    break;
                }
                table = Some(self.qps.lock());
                continue;
            };
            if trailer.is_disowned() {
                continue;
            }
            let source = trailer.source().get();
            if !(reader.recent.as_ref()).is_some_and(|qp| qp.sources().contains(&source)) {
                let qps = table.get_or_insert_with(|| self.qps.lock());
                reader.recent = qps.get(source_tag(source)).map(Arc::from);
            }
            let unfinished =
                (reader.recent.as_ref()).and_then(|qp| qp.take(self, trailer, &body, out));
            reader.unfinished = unfinished.or(reader.unfinished);
        }
        // The ring has been read to its end since the last mark was made. So the device has no
        // better news of a stopped QP's requests.
        let Some(qps) = table else { return };
        while let Some(tag) = self.qps.first_marked() {
            if qps.get(tag).is_some_and(|qp| qp.hand_out(tag, out, true)) {
                return;
            }
            qps.unmark(tag);
        }
    }

    /// Asks for a call of the handler. Returns whether a poll would find something already.
    pub(crate) fn req_notify(&self) -> bool {
        // First, so that whatever the check below misses causes a call.
        self.sink.set(true);
        let reader = &mut *self.reader.lock();
        let (cursor, mut waiting) = (&mut reader.cursor, reader.unfinished.is_some());
        if !reader.overrun {
            self.arm_device(cursor);
            waiting |= self.place(cursor, cursor.head) != Place::Pending;
        }
        waiting || self.qps.first_marked().is_some()
    }

    /// Has the next poll flush the side with `tag`, and tells the consumer to make one.
    pub(super) fn flush_soon(&self, tag: Tag) {
        self.qps.lock().mark(tag);
        self.sink.defer();
    }

    /// Withdraws [`Poller::flush_soon`], for a side that has been reset.
    pub(super) fn cancel_flush(&self, tag: Tag) {
        self.qps.lock().unmark(tag);
    }

    /// Calls the handlers that could not be called from within a verb. Returns whether the CQ has
    /// newly overrun.
    pub(crate) fn run_deferred(&self) -> bool {
        let overrun = self.overrun_to_report.xchg(false, Relaxed);
        if overrun {
            self.sink.event_handler();
            self.qps().for_each(|qp| qp.report_overrun());
        }
        if self.qps.first_marked().is_some() {
            arming::notify(&self.sink);
        }
        overrun
    }

    /// Finds each QP that the device still has, once.
    fn qps(&self) -> impl Iterator<Item = Arc<Q>> + '_ {
        self.qps.indices().filter_map(|tag| {
            let qp = Arc::from(self.qps.lock().get(tag)?);
            (tag == source_tag(qp.sources()[0])).then_some(qp)
        })
    }

    pub(super) fn has_overrun(&self) -> bool {
        self.reader.lock().overrun
    }

    /// Ends an overrun for the sake of `starting`, as the core's pools never give up a CQ. Fails with
    /// `EAGAIN` while another QP could miss an entry.
    ///
    /// A device that laps its reader takes no notice of it, so it is enough to skip to where it is.
    pub(super) fn catch_up(&self, starting: &Q) -> Result {
        let Reader {
            cursor, overrun, ..
        } = &mut *self.reader.lock();
        if !*overrun {
            return Ok(());
        }
        if !self
            .qps()
            .all(|qp| core::ptr::eq(&*qp, starting) || qp.is_still())
        {
            return Err(EAGAIN);
        }
        for skip_written in [false, true] {
            for _ in 0..cursor.entries * cqe::LAPS {
                if (self.place(cursor, cursor.head) == Place::Written) != skip_written {
                    break;
                }
                self.advance(cursor);
            }
        }
        *overrun = false;
        // The consumer's last arming did not reach the device.
        self.arm_device(cursor);
        Ok(())
    }

    /// Has polls skip the unread entries of the QP with `sources`.
    pub(super) fn disown(&self, sources: [u32; 2]) {
        let reader = self.reader.lock();
        let cursor = &reader.cursor;
        let unread = (0..cursor.entries).map(|n| cursor.head.wrapping_add(n));
        for index in unread.take_while(|&index| self.place(cursor, index) == Place::Written) {
            let trailer = self.trailer(index);
            if sources.contains(&trailer.source().get()) {
                io_write!(self.entry(index), .trailer, trailer.with_const_id::<0>().into_raw());
            }
        }
    }

    /// Enters `qp` in the table.
    pub(super) fn insert(self: ArcBorrow<'_, Self>, tag: Tag, qp: Arc<Q>) -> Result<Entry<Q>> {
        self.qps.insert(tag, qp)?;
        Ok(Entry {
            cq: self.into(),
            tag,
        })
    }
}

/// An entry of a CQ's table of QPs. Dropping it waits for a poll that is in progress.
pub(crate) struct Entry<Q: 'static> {
    cq: Arc<Poller<Q>>,
    tag: Tag,
}

impl<Q: 'static> Drop for Entry<Q> {
    fn drop(&mut self) {
        self.cq.qps.remove(self.tag);
        self.cq.reader.lock().recent = None;
    }
}
