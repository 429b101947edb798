// SPDX-License-Identifier: GPL-2.0

//! The way from an entry of the fatal-error EQ to the one QP that it names.

use super::{
    function::Function,
    qp_state::{self, Event, QpSink},
};
use crate::wire::eqe;
use kernel::{
    device::Device,
    prelude::*,
    sync::{aref::ARef, Arc, ArcBorrow},
};
use kernel_ext::{ratelimit::RateLimit, xarray::IrqXArray};
use rdma::event::QpEvent;

/// Finds a `T` by the id of a queue.
#[pin_data]
pub(crate) struct QueueTable<T: 'static> {
    #[pin]
    queues: IrqXArray<Arc<T>>,
}

impl<T: 'static> QueueTable<T> {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(pin_init!(Self { queues <- IrqXArray::new() }), GFP_KERNEL)
    }

    /// Enters `target` for queue `id`. Fails with `EPROTO` if the device gave that id out twice.
    pub(crate) fn insert(
        self: ArcBorrow<'_, Self>,
        id: u32,
        target: &Arc<T>,
    ) -> Result<Listing<T>> {
        match self.queues.insert(id, target.clone()) {
            Err(EBUSY) => Err(EPROTO),
            result => result.map(|()| Listing {
                table: self.into(),
                id,
            }),
        }
    }

    /// Returns a counted reference, so that no handler runs under the table's lock.
    pub(crate) fn find(&self, id: u32) -> Option<Arc<T>> {
        self.queues.lock().get(id).map(Arc::from)
    }

    /// Finds each target that is there from the start of the walk to its end.
    pub(super) fn all(&self) -> impl Iterator<Item = Arc<T>> + '_ {
        self.queues.indices().filter_map(|id| self.find(id))
    }
}

/// An entry of a [`QueueTable`]. Drop it before the device can reuse the id.
pub(crate) struct Listing<T: 'static = QpSink> {
    table: Arc<QueueTable<T>>,
    id: u32,
}

impl<T: 'static> Drop for Listing<T> {
    fn drop(&mut self) {
        self.table.queues.remove(self.id);
    }
}

/// The handler of a function's fatal-error EQ.
#[pin_data]
pub(super) struct Dispatcher {
    function: Arc<Function>,
    device: ARef<Device>,
    #[pin]
    unknown_log: RateLimit,
}

impl Dispatcher {
    pub(super) fn new(function: &Arc<Function>, device: &Device) -> Result<Arc<Self>> {
        let dispatcher = pin_init!(Self {
            function: function.clone(),
            device: device.into(),
            unknown_log <- RateLimit::new(),
        });
        Arc::pin_init(dispatcher, GFP_KERNEL)
    }
}

impl gdma::EventHandler for Dispatcher {
    fn handle(&self, event: &gdma::Event) {
        let function = &self.function;
        let queue = eqe::failed_queue(event);
        let qp = queue.and_then(|id| {
            let qp = (function.roce_queues.find(id)).or_else(|| function.packet_queues.find(id))?;
            qp_state::report(&qp, Event::Failure);
            qp.raise(QpEvent::Fatal)
        });
        gdma::trace_event(&self.device, event, qp);

        let [a, b, c] = event.words;
        if let Some(number) = qp {
            function.events_delivered.increment();
            if function.failure_log.allows(c"mana_rs: failed QPs") {
                dev_warn!(
                    self.device,
                    "QP {number} failed: event words {a:#010x} {b:#010x} {c:#010x}\n"
                );
            }
        } else if let Some(id) = queue {
            function.events_unknown.increment();
            if self
                .unknown_log
                .allows(c"mana_rs: events for unknown queues")
            {
                dev_info!(
                    self.device,
                    "event for unknown queue {id}: words {a:#010x} {b:#010x} {c:#010x}\n"
                );
            }
        }
    }
}

#[kunit_tests(mana_rs_event_table)]
mod tests {
    use super::*;

    fn target(name: char) -> Result<Arc<char>> {
        Ok(Arc::new(name, GFP_KERNEL)?)
    }

    fn find(table: &QueueTable<char>, id: u32) -> Option<char> {
        table.find(id).map(|found| *found)
    }

    #[test]
    fn an_id_finds_its_own_target_only() -> Result {
        let table = QueueTable::new()?;
        let _a = table.as_arc_borrow().insert(4, &target('a')?)?;
        let _b = table.as_arc_borrow().insert(0xff_ffff, &target('b')?)?;
        let found = [0, 4, 5, 8, 0xff_ffff].map(|id| find(&table, id));
        assert_eq!(found, [None, Some('a'), None, None, Some('b')]);
        assert!(table.all().map(|found| *found).eq(['a', 'b']));
        Ok(())
    }

    #[test]
    fn an_id_has_one_owner_at_a_time() -> Result {
        let table = QueueTable::new()?;
        let first = table.as_arc_borrow().insert(4, &target('a')?)?;
        assert_eq!(
            table.as_arc_borrow().insert(4, &target('b')?).err(),
            Some(EPROTO)
        );
        assert_eq!(find(&table, 4), Some('a'));
        drop(first);
        assert_eq!(find(&table, 4), None);
        let _second = table.as_arc_borrow().insert(4, &target('b')?)?;
        assert_eq!(find(&table, 4), Some('b'));
        Ok(())
    }

    #[test]
    fn what_was_found_outlives_its_entry() -> Result {
        let table = QueueTable::new()?;
        let listing = table.as_arc_borrow().insert(4, &target('a')?)?;
        let found = table.find(4).ok_or(ENOENT)?;
        drop(listing);
        assert_eq!(Arc::into_unique_or_drop(found).as_deref(), Some(&'a'));
        Ok(())
    }
}
