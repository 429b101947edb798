// SPDX-License-Identifier: GPL-2.0

//! A kernel CQ: polling, arming and overruns.

use super::{
    cursor::{Cursor, Place},
    queues::Queues,
};
use crate::{
    hw,
    wire::{
        cqe::{self, Body, Trailer},
        doorbell,
    },
};
use gdma::Doorbell;
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        barrier::{dma_mb, Read},
        Arc, ArcBorrow, SpinLockIrq,
    },
};
use kernel_ext::{dma::Ring, xarray::IrqXArray};
use rdma::{completion::Completions, event::CqSink};

struct Reader {
    cursor: Cursor,
    /// A send side that had more completions than the last poll had room for.
    unfinished: Option<u32>,
    /// The QP of the last entry, which the next is usually for. Never the last reference.
    recent: Option<Arc<Queues>>,
    overrun: bool,
}

#[pin_data]
pub(crate) struct Poller {
    /// The QPs by the sources of their CQEs, under even keys, and by their sides, under odd ones.
    /// A mark means that the side has requests to flush.
    #[pin]
    qps: IrqXArray<Arc<Queues>>,
    #[pin]
    reader: SpinLockIrq<Reader>,
    pub(crate) cq: Arc<hw::cq::Cq>,
    ring: Arc<Ring>,
    page: Doorbell,
    sink: Arc<CqSink>,
    overrun_to_report: AtomicFlag,
}

impl Poller {
    pub(crate) fn new(
        cq: Arc<hw::cq::Cq>,
        ring: Arc<Ring>,
        page: &Doorbell,
        sink: &Arc<CqSink>,
    ) -> Result<Arc<Self>> {
        let cursor = Cursor::new((ring.size() / cqe::SIZE).try_into()?);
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
            page: page.clone(),
            sink: sink.clone(),
            overrun_to_report: AtomicFlag::new(false),
        });
        Arc::pin_init(poller, GFP_KERNEL)
    }

    /// Returns a key for a new side.
    pub(super) fn new_key() -> u32 {
        static NEXT: Atomic<u32> = Atomic::new(1);
        NEXT.fetch_add(2, Relaxed)
    }

    pub(super) fn key_of(source: u32) -> u32 {
        source << 1
    }

    #[inline]
    fn trailer(&self, index: u32) -> Trailer {
        Trailer(self.ring.read(Cursor::offset(index) + cqe::TRAILER_OFFSET))
    }

    fn place(&self, cursor: &Cursor, index: u32) -> Place {
        cursor.place(index, self.trailer(index).lap())
    }

    fn ring_doorbell(&self, cursor: &Cursor, index: u32, arm: bool) {
        self.page
            .ring::<{ doorbell::COMPLETION }>(doorbell::completion(
                self.cq.id,
                cursor.entries,
                index,
                arm,
            ));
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
    fn read(&self, reader: &mut Reader) -> Option<(Trailer, Body)> {
        let index = reader.cursor.head;
        let trailer = self.trailer(index);
        match reader.cursor.place(index, trailer.lap()) {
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
        let words = [0, 8, 16].map(|offset| self.ring.read(Cursor::offset(index) + offset));
        self.advance(&mut reader.cursor);
        Some((trailer, Body(zerocopy::transmute!(words))))
    }

    /// Visits only the QPs that have something to report, however many there are.
    #[inline]
    pub(crate) fn poll(&self, out: &mut Completions<'_>) {
        let reader = &mut *self.reader.lock();
        if let Some(key) = reader.unfinished {
            let qps = self.qps.lock();
            if !qps.get(key).is_some_and(|qp| qp.report(key, out, false)) {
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
            let Some(source) = trailer.source() else {
                continue;
            };
            if !reader
                .recent
                .as_ref()
                .is_some_and(|qp| qp.sources().contains(&source.key()))
            {
                let qps = table.get_or_insert_with(|| self.qps.lock());
                reader.recent = qps.get(Self::key_of(source.key())).map(Arc::from);
            }
            let unfinished = reader
                .recent
                .as_ref()
                .and_then(|qp| qp.take(self, source, &body, out));
            reader.unfinished = unfinished.or(reader.unfinished);
        }
        // The ring has been read to its end since the last mark was made. So the device has no
        // better news of a stopped QP's requests.
        let Some(qps) = table else { return };
        while let Some(key) = self.qps.first_marked() {
            if qps.get(key).is_some_and(|qp| qp.report(key, out, true)) {
                return;
            }
            qps.unmark(key);
        }
    }

    /// Returns whether a poll would find something already.
    pub(crate) fn arm(&self) -> bool {
        let mut reader = self.reader.lock();
        let Reader {
            cursor,
            unfinished,
            overrun,
            ..
        } = &mut *reader;
        let mut waiting = unfinished.is_some();
        if !*overrun {
            self.arm_device(cursor);
            waiting |= self.place(cursor, cursor.head) != Place::Pending;
        }
        waiting || self.qps.first_marked().is_some()
    }

    /// Has the next poll flush the side with `key`, and tells the consumer to make one.
    pub(super) fn flush_soon(&self, key: u32) {
        self.qps.lock().mark(key);
        self.sink.defer();
    }

    /// Withdraws [`Poller::flush_soon`], for a side that has been reset.
    pub(super) fn cancel_flush(&self, key: u32) {
        self.qps.lock().unmark(key);
    }

    /// Calls the handlers that could not be called from within a verb. Returns whether the CQ has
    /// newly overrun.
    pub(crate) fn run_deferred(&self) -> bool {
        let overrun = self.overrun_to_report.xchg(false, Relaxed);
        if overrun {
            self.sink.raise_error();
            self.qps().for_each(|qp| qp.report_overrun());
        }
        if self.qps.first_marked().is_some() {
            self.sink.notify();
        }
        overrun
    }

    /// Finds each QP that the device still has, once.
    fn qps(&self) -> impl Iterator<Item = Arc<Queues>> + '_ {
        self.qps.indices().filter_map(|key| {
            let qp = Arc::from(self.qps.lock().get(key)?);
            (key == Self::key_of(qp.sources()[0])).then_some(qp)
        })
    }

    pub(super) fn has_overrun(&self) -> bool {
        self.reader.lock().overrun
    }

    /// Ends an overrun for the sake of `starting`, as the core's pools never give up a CQ. Fails with
    /// `EAGAIN` while another QP could miss an entry.
    ///
    /// A device that laps its reader takes no notice of it, so it is enough to skip to where it is.
    pub(super) fn catch_up(&self, starting: &Queues) -> Result {
        let Reader {
            cursor, overrun, ..
        } = &mut *self.reader.lock();
        if !*overrun {
            return Ok(());
        }
        if !self
            .qps()
            .all(|qp| core::ptr::eq(&*qp, starting) || qp.sink.state().is_still())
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
            if trailer
                .source()
                .is_some_and(|source| sources.contains(&source.key()))
            {
                self.ring.write(
                    Cursor::offset(index) + cqe::TRAILER_OFFSET,
                    trailer.disowned().0,
                );
            }
        }
    }

    pub(super) fn admit(self: ArcBorrow<'_, Self>, key: u32, qp: Arc<Queues>) -> Result<Admission> {
        self.qps.insert(key, qp)?;
        Ok(Admission {
            cq: self.into(),
            key,
        })
    }
}

/// An entry of a CQ's table of QPs. Dropping it waits for a poll that is in progress.
pub(crate) struct Admission {
    cq: Arc<Poller>,
    key: u32,
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.cq.qps.remove(self.key);
        self.cq.reader.lock().recent = None;
    }
}
